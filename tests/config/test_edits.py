"""Edits, on every way that TOML has of laying a table out."""

import copy
import tempfile
import tomllib
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from appserver.config.edits import edit_config
from appserver.config.layers import ConfigSource
from appserver.protocol.config import ConfigEdit

LAYOUTS = [
    "",
    "a = 1",
    "a.b = 1\na.c.a = 2\nb = 3\n",
    "a = { b = 1, c = { a = 2 } }\n",
    "[a.b]\nc = 1\n[b]\na = 1\n[a.c]\nb = 2\n",
    "[a.b]\nc = 1\n[a]\na = 1\n",
    "[a]\nb.c = 1\nb.a = 2\n[[b]]\na = 1\n[[b]]\na = 2\n",
]
keys = st.sampled_from("abc")
values = st.recursive(
    st.sampled_from([1, "x\n", True, [], [1], [{"a": 1}]]), lambda inner: st.dictionaries(keys, inner), max_leaves=4
)
edits = st.tuples(st.lists(keys, min_size=1, max_size=3), st.none() | values, st.sampled_from(["replace", "upsert"]))


def expect(table, path, value, strategy):
    """The edit, made on plain data. False if it would pass through something that is no table."""
    key, *rest = path
    if rest:
        inner = table.get(key, {}) if value is None else table.setdefault(key, {})
        return isinstance(inner, dict) and expect(inner, rest, value, strategy)
    if value is None:
        table.pop(key, None)
    elif strategy == "upsert" and isinstance(value, dict) and isinstance(table.get(key), dict):
        for name, inner in value.items():
            expect(table[key], [name], inner, strategy)
    else:
        table[key] = copy.deepcopy(value)
    return True


def without_empty_tables(table):
    pruned = {key: without_empty_tables(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in pruned.items() if value != {}}


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@example(LAYOUTS[2], [(["a", "a"], {}, "replace"), (["a", "b"], [{"a": 1}], "replace")])
@given(st.sampled_from(LAYOUTS), st.lists(edits, min_size=1, max_size=3))
def test_a_batch_changes_what_it_names_and_nothing_else(layout, batch):
    expected = tomllib.loads(layout)
    batch = [edit for edit in batch if expect(expected, *edit)]
    with tempfile.TemporaryDirectory() as home:
        (path := Path(home, "config.toml")).write_text("# Mine.\n" + layout)
        parsed = [ConfigEdit(keyPath=".".join(key), value=value, mergeStrategy=how) for key, value, how in batch]
        edit_config(ConfigSource(Path(home)), parsed)
        assert without_empty_tables(tomllib.loads(path.read_text())) == without_empty_tables(expected)
        assert "# Mine.\n" in path.read_text()
