"""`initialize`. It is read by hand, so that it can be answered before the libraries and the core have loaded."""

from typing import NamedTuple

from appserver import __version__
from appserver.rpc.early_stdio import Handover
from appserver.rpc.messages import RpcRequest, decode, encode
from appserver.support.jsons import Json

VERSION = 1  # Whatever the editor offers: version 2 is still a preview.
API_KEY = "api-key"
LOGIN = "login"
SESSION_CAPABILITIES = ("list", "resume", "fork", "close", "delete", "title", "additionalDirectories")


class EditorAbilities(NamedTuple):
    """What an editor said that it can do, beyond what every editor must."""

    terminal_output: bool = False
    terminal_login: bool = False
    notices: bool = False
    forms: bool = False
    reads_files: bool = False
    writes_files: bool = False

    @classmethod
    def parse(cls, params: object) -> "EditorAbilities":
        def has(group: str, name: str) -> bool:
            value = params
            for key in ("clientCapabilities", group, name):
                value = value.get(key) if isinstance(value, dict) else None
            return value is True or isinstance(value, dict)

        return cls(
            terminal_output=has("_meta", "terminal_output"),
            terminal_login=has("auth", "terminal"),
            notices=has("session", "notices"),
            forms=has("elicitation", "form"),
            reads_files=has("fs", "readTextFile"),
            writes_files=has("fs", "writeTextFile"),
        )


def introduction(abilities: EditorAbilities) -> Json:
    """The result of `initialize`."""
    methods: list[Json] = [
        {"id": API_KEY, "name": "API key", "description": "Use the key that is stored, or set in the environment"}
    ]
    if abilities.terminal_login:
        about = "Store an OpenAI API key"
        methods.append({"type": "terminal", "id": LOGIN, "name": "Log in", "description": about, "args": ["--login"]})
    return {
        "protocolVersion": VERSION,
        "agentInfo": {"name": "appserver", "version": __version__},
        "authMethods": methods,
        "agentCapabilities": {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True},
            "sessionCapabilities": {name: {} for name in SESSION_CAPABILITIES},
        },
    }


def greet(handover: Handover) -> tuple[Handover, EditorAbilities]:
    """Answer `initialize` if it is already waiting. Anything else is left for the agent."""
    line, newline, rest = handover.unread.partition(b"\n")
    request = decode(line)
    if not (newline and isinstance(request, RpcRequest) and request.method == "initialize"):
        return handover, EditorAbilities()
    abilities = EditorAbilities.parse(request.params)
    with open(handover.output, "wb", closefd=False) as wire:
        wire.write(encode({"jsonrpc": "2.0", "id": request.id, "result": introduction(abilities)}) + b"\n")
    return handover._replace(unread=rest), abilities
