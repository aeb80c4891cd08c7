"""Which variables and values are secret, so that they can be kept out of commands and out of whatever is shown."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from appserver.config.built_in_providers import BUILT_IN, find_provider
from appserver.config.caller import STORE
from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import ProviderConfig
from appserver.support.jsons import Json

MASK = "***"
_PLACES = (r"(?i)password=([^&]*)", r"(?s)^(?:[\w+]+://)?+[^:]*:(.*)@")

_NAME_A_VARIABLE = ("env_key", "env_key_instructions", "env_http_headers", "env_vars", "bearer_token_env_var")
_SECRET_NAME = (
    r"(?i)KEY|SECRET|TOKEN|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|_PWD$"
    r"|(^|[_-])(PASS|PAT|DSN|AUTH|AUTHORIZATION)($|[_-])"
)
# These say where a secret is, or how it is used.
_ABOUT_A_SECRET = r"(?i)[_-](FILE|PATH|DIR|SOCK|NAME|TYPE|METHOD|MODE|BACKEND|PROVIDER|HOST|DOMAIN|USER)$|KEYBOARD"
_PASSWORD_IN_URL = r"(?i)://[^/:@\s]*:([^/@\s]+)@|password=([^&;\s]+)"
_QUERY_PARAMETER = r"[?&]([\w-]+)=([^&#\s]+)"
_NAMED_WORD = r"([^=:]*)[=:] *(?!.*\$\{)(.*)"  # A flag or a header with its value, unless that names a variable.
# To redact a word such as these would garble the code and the logs that hold it, and protect nothing.
_ORDINARY = r"(?i)(?:.{0,5}|\D{6,7}|\d{6,7}|postgres|password|changeme|localhost|disabled|required|development)"
_START_UP_FILES = (
    ".profile", ".bash_profile", ".bash_login", ".bashrc", ".zshenv", ".zprofile", ".zshrc", ".config/fish/config.fish",
)  # fmt: skip
_ASSIGNMENT = (
    r"(?:(?<![\w-])(?P<name>\w+)=|\bset(?: -\w+)* (?P<fish>\w+) )"
    r"""(?:'(?P<single>[^'\n]+)'|"(?P<double>[^"$`\n]+)"|(?P<bare>[^\s'"$`();]+)(?![^\s;]))"""
)


def all_providers(values: ConfigValues, variables: Mapping[str, str]) -> dict[str, ProviderConfig]:
    found = {name: find_provider(values, name, variables) for name in (*BUILT_IN, *values.model_providers)}
    return {name: provider for name, provider in found.items() if provider}


def own_credentials(values: ConfigValues, variables: Iterable[str]) -> set[str]:
    """The names of the variables that hold any provider's key, or the store's password."""
    providers = [*(make({}) for make in BUILT_IN.values()), *values.model_providers.values()]
    names = {"OPENAI_API_KEY", "CODEX_API_KEY", STORE, *(one.env_key for one in providers if one.env_key)}
    headers = [header for one in providers for header in one.env_http_headers.items()]
    names |= {variable for header, variable in headers if looks_secret(header) or looks_secret(variable)}
    if STORE in variables or (values.store or "").startswith("postgres"):
        names.add("PGPASSWORD")
    return names


def looks_secret(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name)) and not re.search(_ABOUT_A_SECRET, name)


def secret_values(variables: Iterable[tuple[str, str]]) -> set[str]:
    """The values of those whose names look secret, and the passwords in any URL."""
    return {
        found for name, value in variables for found in _secrets_in(name, value) if not re.fullmatch(_ORDINARY, found)
    }


def start_up_variables(user_folder: Path) -> Iterator[tuple[str, str]]:
    """What any shell's start-up files set in plain words. A tool may read one of them before any shell has."""
    for name in _START_UP_FILES:
        with contextlib.suppress(OSError):
            text = (user_folder / name).read_text(errors="replace") if (user_folder / name).is_file() else ""
            for found in re.finditer(_ASSIGNMENT, text):
                yield found["name"] or found["fish"], found["single"] or found["double"] or found["bare"]


def _secrets_in(name: str, value: str) -> Iterator[str]:
    for match in re.finditer(_PASSWORD_IN_URL, value):
        yield from (password := match[1] or match[2], unquote(password))
    for parameter, given in re.findall(_QUERY_PARAMETER, value) if "://" in value else ():
        yield from (given, unquote(given)) if looks_secret(parameter) else ()
    if looks_secret(name) and not (value.startswith(("/", "~/")) and os.path.exists(os.path.expanduser(value))):
        # Line by line, since a terminal changes the line ends of a private key. Its first and last lines are public.
        lines = (line.strip() for line in value.splitlines() if not line.startswith("-----"))
        yield from (re.sub(r"(?i)^(bearer|basic|token) +", "", line) for line in lines)


def inline_secret(table: object, path: tuple[str, ...] = ()) -> str | None:
    """The first key of a config table whose value looks like a secret itself, and not like the name of one."""
    if isinstance(table, list):  # As in a command line, where a flag names the word after it.
        words = [word for word in table if isinstance(word, str)]
        flags = [(flag, word) for flag, word in itertools.pairwise(words) if flag.startswith("-")]
        pairs = [(match[1], match[2]) for word in words if (match := re.match(_NAMED_WORD, word))]
        found = secret_values([*flags, *pairs, *(("", word) for word in words)])
        nested = (inline_secret(member, path) for member in table if not isinstance(member, str))
        return ".".join(path) if found else next(filter(None, nested), None)
    if isinstance(table, dict):
        named = (inline_secret(value, (*path, key)) for key, value in table.items() if key not in _NAME_A_VARIABLE)
        return next(filter(None, named), None)
    return ".".join(path) if isinstance(table, str) and secret_values([(path[-1], table)]) else None


def without_password(url: str) -> str:
    """A libpq URL has its password after the user's name or in the query. A malformed one is masked generously."""
    # Both are sought before either is masked, since one may hold the mark that the other is found by.
    found = [match for place in _PLACES for match in re.finditer(place, url)]
    hidden = {index for match in found for index in range(*match.span(1))}
    runs = itertools.groupby(range(len(url)), hidden.__contains__)
    return "".join(MASK if is_hidden else "".join(url[index] for index in run) for is_hidden, run in runs)


def shown(table: Json) -> Json:
    """A config table as a client may see it."""
    store = table.get("store")
    return table | {"store": without_password(store)} if isinstance(store, str) else table
