"""The slash commands that only the terminal has. An editor has controls of its own for these."""

from typing import Protocol

from appserver.cli.terminal.conversation_view import ConversationView
from appserver.cli.terminal.input_area import Choice, Prompt
from appserver.cli.terminal.session import TerminalSession
from appserver.fronts.shared_slash_commands import SlashCommand, available

AT_ONCE = ("model", "mode", "status", "help", "quit")  # The rest wait for the running turn to end.
KEYS = {
    "!COMMAND": "Run it yourself, with no sandbox. The model sees its output",
    "@FILE": "Name a file; Tab completes it. An image is attached",
    "Enter": "Send. During a turn, that steers it",
    "Alt-Enter, Ctrl-J": "A new line. So is Enter after a backslash",
    "↑, Ctrl-R": "Earlier prompts",
    "Ctrl-C": "Stop the turn, or clear the line",
}


class Terminal(Protocol):
    """All of a conversation that a command may touch."""

    prompt: Prompt
    view: ConversationView

    @property
    def session(self) -> TerminalSession:
        """Raises RpcError while no thread is open."""

    def choices(self) -> list[Choice]: ...
    async def start_thread(self) -> None: ...
    async def resume_thread(self) -> None: ...
    def on_end(self) -> None: ...


async def _model(terminal: Terminal, name: str) -> None:
    await terminal.session.choose_model(name, terminal.prompt)


async def _mode(terminal: Terminal, name: str) -> None:
    await terminal.session.choose("mode", name, terminal.prompt)


async def _help(terminal: Terminal, text: str) -> None:
    commands = [(name, about) for name, about in terminal.choices() if not name.startswith("/$")]
    for group in ([*commands, ("/$SKILL", "Use that skill")], KEYS.items()):
        terminal.view.gap()
        for name, about in group:
            terminal.prompt.screen.hanging((f"  {name:19}", "cyan"), about)


async def _quit(terminal: Terminal, text: str) -> None:
    terminal.on_end()


TERMINAL_COMMANDS: dict[str, SlashCommand[Terminal]] = {
    "model": SlashCommand(_model, "Choose the model, and how hard it thinks", "name"),
    "mode": SlashCommand(_mode, "Choose what the agent may do without asking", "name"),
    "new": SlashCommand(lambda terminal, _: terminal.start_thread(), "Start a new thread"),
    "resume": SlashCommand(lambda terminal, _: terminal.resume_thread(), "Go back to an earlier thread"),
    "help": SlashCommand(_help, "List the commands and keys"),
    "quit": SlashCommand(_quit, "Leave; so does Ctrl-D"),
}


def command_choices(session: TerminalSession | None) -> list[Choice]:
    """Every command and skill that can be typed now, with what it does."""
    shared = available(session) if session else []
    own = [(name, command.description, command.hint) for name, command in TERMINAL_COMMANDS.items()]
    return [(f"/{name}", about + (f" [{hint}]" if hint else "")) for name, about, hint in [*shared, *own]]
