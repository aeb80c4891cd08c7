"""Which keys are known, at any depth: those that our tables declare, and those that `unused.py` lists."""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, get_args, get_origin

from typing_extensions import is_typeddict

from appserver.config.schema.table import Table
from appserver.config.schema.unused import IGNORED, IGNORED_FEATURES, REFUSED
from appserver.config.schema.values import FEATURES, LOOSE_KEYS, OLD_FEATURE_NAMES, ConfigValues
from appserver.protocol.base import spellings

# Each name, and the names below it. `*` is any name, and anything may stand below a name that has none.
KeyTree = dict[str, "KeyTree"]

ROLE_KEYS = ("name", "description", "config_file", "nickname_candidates")
# In TOML, a line added at the end of a file joins its last table. These must not get lost in one that we never read.
_SAFETY_KEYS = ("sandbox_mode", "approval_policy", "default_permissions")


@cache
def known_keys() -> KeyTree:
    tree = _declared(ConfigValues)
    features = [*FEATURES, *OLD_FEATURE_NAMES.values(), *" ".join(IGNORED_FEATURES.values()).split()]
    for key in (*LOOSE_KEYS, *REFUSED, *" ".join(IGNORED.values()).split(), *(f"features.{name}" for name in features)):
        node = tree
        for name in key.split("."):
            node = node.setdefault(name, {})
    tree["agents"]["*"] = tree | {name: {} for name in ROLE_KEYS}
    return tree


def role_keys() -> KeyTree:
    return known_keys()["agents"]["*"]


def find_unknown(table: object, tree: KeyTree, above: tuple[str, ...] = ()) -> Iterator[tuple[list[str], str]]:
    """The path of each unknown key, and a sentence about it."""
    if isinstance(table, list):
        for member in table:
            yield from find_unknown(member, tree, above)
    if not isinstance(table, dict):
        return
    for key, value in table.items():
        path = (*above, key)
        if not tree:
            if len(above) == 1 and key in _SAFETY_KEYS:
                yield list(path), f"unknown key `{'.'.join(path)}`; it belongs above the first table"
        elif key in tree:
            yield from find_unknown(value, tree[key], path)
        elif "*" in tree and isinstance(value, dict):
            yield from find_unknown(value, tree["*"], path)
        else:
            yield list(path), f"unknown key `{'.'.join(path)}`{_hint(key, tree)}"


def nearest(name: str, known: Collection[str]) -> str:
    """The end of a warning about an unknown name."""
    import difflib

    spellings = {candidate.lower(): candidate for candidate in known}
    closest = difflib.get_close_matches(name[:100].lower(), spellings, n=1, cutoff=0)
    return f"; the nearest known name is `{spellings[closest[0]]}`" if closest else ""


def _hint(key: str, siblings: KeyTree) -> str:
    top = known_keys()
    if key in top:
        return "; it belongs above the first table"
    if siblings.keys() >= top.keys() and (tables := [name for name in top if key in top[name]]):
        return f"; did you mean `{tables[0]}.{key}`?"
    return nearest(key, siblings.keys() - {"*"})


def _declared(annotation: Any) -> KeyTree:
    tree: KeyTree = {}
    if get_origin(annotation) is dict:
        members = _declared(get_args(annotation)[1])
        return {"*": members} if members else {}
    if is_typeddict(annotation):
        return {name: _declared(member) for name, member in annotation.__annotations__.items()}
    if isinstance(annotation, type) and issubclass(annotation, Table):
        fields = annotation.model_fields.items()
        tree = {key: _declared(field.annotation) for name, field in fields for key in spellings(name, field)}
    for member in get_args(annotation):
        tree |= _declared(member)
    return tree
