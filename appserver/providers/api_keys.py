"""Finding a provider's key, and keeping it out of what is shown."""

import contextlib
import json
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

import anyio

from appserver.config.auth_json import key_in_environment, stored_key
from appserver.config.caller import STORE, Caller
from appserver.config.layers import ConfigSource
from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import AuthCommand, ProviderConfig
from appserver.config.secrets import all_providers, own_credentials, secret_values, start_up_variables
from appserver.protocol.errors import RpcError
from appserver.providers.events import ModelError

SHORTEST_KEY = 12  # A shorter one is a placeholder, as "ollama" is.

_COMMAND_SECONDS = 30
_KEYS_KEPT = 32
_SECRET_NAME = r"(?i)key|token(?!s)|auth|secret|password|sig|cookie"
_PASTED_KEY = r"sk-|([a-z]+_)?[A-Za-z0-9]{24}"  # How keys start. The name of a variable starts with a short word.


class Keys:
    """The sources of one provider's key, strongest first. Each request reads them, as a login may come between."""

    def __init__(self, provider_id: str, config: ProviderConfig, source: ConfigSource) -> None:
        self._id = provider_id
        self._config = config
        self.caller = source.caller
        self._home = source.home
        self._seen: dict[str, None] = {}  # The keys used so far, oldest first.

    async def current(self) -> str | None:
        """The key, or None if the provider takes none. Raises ModelError, saying what to set, if it is missing."""
        config = self._config
        if config.auth and not (config.env_key or config.experimental_bearer_token):
            return self._noted(await _printed_by(config.auth, self.caller))
        return self._noted(self.at_hand())

    def secrets(self) -> list[str]:
        """The keys used so far, and whatever else in the provider's table may be a credential."""
        if not self._seen:
            with contextlib.suppress(ModelError):
                self._noted(self.at_hand())
        return [*filter(None, self._seen), *self._configured_secrets]

    def _noted(self, key: str | None) -> str | None:
        self._seen[key or ""] = None
        if len(self._seen) > _KEYS_KEPT:  # An `auth` command may print a new key each time.
            del self._seen[next(iter(self._seen))]
        return key

    @cached_property
    def _configured_secrets(self) -> list[str]:
        config = self._config
        named = [*config.http_headers.items(), *config.query_params.items()]
        found = [config.experimental_bearer_token or ""]
        with contextlib.suppress(ValueError):
            url = urlsplit((config.base_url or "").strip())
            named += parse_qsl(url.query)
            found.append(unquote(url.password or ""))
        for header, variable in config.env_http_headers.items():
            named.append((header, self.caller.variable(variable)))
            found.append(self.caller.variable(variable))
        return [secret.strip() for secret in found + secrets_among(named) if secret.strip()]

    def at_hand(self) -> str | None:
        """`current`, short of running a command."""
        config = self._config
        if config.env_key:
            if key := self.caller.variable(config.env_key):
                return key
            if re.match(_PASTED_KEY, config.env_key):
                raise ModelError(
                    f"`env_key` in [model_providers.{self._id}] seems to hold a key. "
                    "It takes the name of the environment variable that holds one."
                )
            advice = config.env_key_instructions or f"Set it to your key for the provider `{self._id}`."
            raise ModelError(f"Missing environment variable: `{config.env_key}`. {advice}")
        if config.experimental_bearer_token:
            return config.experimental_bearer_token.strip()
        if config.auth or not config.requires_openai_auth:
            return None
        try:
            stored = stored_key(self._home)
        except RpcError as error:
            raise ModelError(error.message) from None
        if stored or self._id != "openai":
            return stored
        if found := key_in_environment(self.caller):
            return found
        raise ModelError("No OpenAI API key. Set `OPENAI_API_KEY`, log in with a key, or set another `model_provider`.")

    @property
    def advice(self) -> str:
        """What to do when the provider refuses the key."""
        config = self._config
        if config.env_key:
            return f"check the key in `{config.env_key}`"
        if config.experimental_bearer_token:
            return "check the key in `experimental_bearer_token`"
        if config.auth:
            return f"check the key that `{config.auth.command}` prints"
        if config.requires_openai_auth:
            variable = ", or `OPENAI_API_KEY` if there is none" if self._id == "openai" else ""
            return f"check the key in {self._home / 'auth.json'}{variable}"
        return f"if it needs a key, set `env_key` in [model_providers.{self._id}]"


def known_secrets(values: ConfigValues, source: ConfigSource) -> set[str]:
    """Every secret that the server was given: any provider's key, and those in variables and in MCP servers' tables."""
    variables = source.caller.variables
    own = own_credentials(values, variables) - {STORE, "PGPASSWORD"}
    keys = [variables.get(name, "").strip() for name in own]
    for provider_id, config in all_providers(values, variables).items():
        keys += Keys(provider_id, config, source).secrets()
    named = [(name, value) for name, value in variables.items() if name not in own]
    named += [(STORE, values.store or ""), *start_up_variables(Path(variables.get("HOME") or "/"))]
    for server in values.mcp_servers.values():
        tokens = [server.bearer_token, server.oauth.client_secret, variables.get(server.bearer_token_env_var or "")]
        named += [("token", token) for token in tokens if token]
        named += [*server.env.items(), *server.http_headers.items()]
        named += [(header, variables.get(name, "")) for header, name in server.env_http_headers.items()]
    if policy := values.shell_environment_policy:
        named += policy.set.items()
    return {key for key in keys if len(key) >= SHORTEST_KEY} | secret_values(named)


def is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name))


def secrets_among(named_values: Iterable[tuple[str, str]]) -> list[str]:
    """The headers and query parameters that look like credentials, with and without a scheme such as "Bearer"."""
    values = [value for name, value in named_values if is_secret_name(name)]
    return values + [value.partition(" ")[2] for value in values]


def redact(text: str, secrets: Iterable[str]) -> str:
    # One to three characters are a placeholder for a server that ignores them, and would match ordinary words.
    for secret in sorted((secret for secret in secrets if len(secret) > 3), key=len, reverse=True):
        for spelling in spellings(secret):
            text = text.replace(spelling, "[redacted]")
    return text


def spellings(secret: str) -> list[str]:
    """As it is, and as a URL or JSON would hold it."""
    data, escaped = os.fsencode(secret), json.dumps(secret)[1:-1]
    return list(dict.fromkeys((secret, quote(data, safe=""), quote_plus(data), escaped, escaped.replace("/", "\\/"))))


async def _printed_by(auth: AuthCommand, caller: Caller) -> str:
    from subprocess import DEVNULL

    failure = f"The provider's `auth` command `{auth.command}`"
    try:
        with anyio.fail_after(_COMMAND_SECONDS):
            done = await anyio.run_process(
                [auth.command, *auth.args],
                stdin=DEVNULL,
                stderr=DEVNULL,
                check=False,
                cwd=caller.folder,
                env=caller.for_its_programs,
            )
    except TimeoutError:
        raise ModelError(f"{failure} did not finish in {_COMMAND_SECONDS} s.") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"{failure} could not be run: {error}") from None
    if done.returncode:
        raise ModelError(f"{failure} exited with status {done.returncode}.")
    if not (key := done.stdout.decode(errors="replace").strip()):
        raise ModelError(f"{failure} printed no key.")
    return key
