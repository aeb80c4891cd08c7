"""What an open model leaves in its text when its server has no parser for it: `<think>` tags, and tool calls."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from appserver.protocol.responses_api import OUTPUT_OF, ContextItem, text_of
from appserver.providers.lenient_json import as_object
from appserver.support.jsons import Json

THINK, END_THINK = "<think>", "</think>"

_OPENERS = (
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<minimax:tool_call>",
    "<invoke ",
    "[TOOL_CALLS]",
    "<|python_tag|>",
)
_OPENER = re.compile("|".join(map(re.escape, _OPENERS)))
_BARE_OPENERS = ('{"name"', '[{"name"', '{"type":"function"')
# What may stand between calls.
_WRAPPING = re.compile(r"(\s|</?(minimax:)?tool_call>|</?function_calls>|\[TOOL_CALLS\]|<\|python_tag\|>)*")
# Each form has the tool's name, and then JSON or a tag for each parameter.
_NAME = re.compile(r'<function=([\w.-]+)>|<invoke name="([\w.-]+)">|([\w.-]+)(?:\[ARGS\]|(?=\s*<arg_key>))')
_PARAMETER = re.compile(
    r'\s*(?:<parameter(?:=| name=")([\w.-]+)"?>|<arg_key>([\w.-]+)</arg_key>\s*<arg_value>)'
    r"\n?(.*?)\n?</(?:parameter|arg_value)>",
    re.DOTALL,
)
_CLOSING = re.compile(r"\s*</(function|invoke)>")
_JSON = re.compile(r'\s*(?=\[?\s*\{\s*["\'}])')
_FENCE = re.compile(r"(?m)^ *(```|~~~)")
_CALL_KEYS = ({"name", "arguments"}, {"name", "parameters"})


class WrittenCall(NamedTuple):
    """A call as the model wrote it."""

    name: str
    arguments: Json
    source: str
    untyped: bool = False  # Its values came as text, whatever their types.


class Reply(Protocol):
    """Where a reader puts what it finds."""

    def say(self, text: str) -> None: ...

    def think(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def think_in_tags(self, text: str) -> None: ...

    def add_call(self, name: str, arguments: Json | str) -> None: ...


class TextReader:
    """Passes text on as it streams, but holds back what may be a tag or a call."""

    def __init__(self, reply: Reply, functions: list[Json], context: Sequence[ContextItem]) -> None:
        self.slipped = False  # It wrote a call that cannot be run.
        self._reply = reply
        self._functions = {function["name"]: function for function in functions}
        self._context = context
        self._read = self._opening  # The method for the part of the reply that has been reached.
        self._unsure = ""  # It may be the start of a tag.
        self._said: list[str] = []
        self._held: list[str] = []

    def feed(self, text: str) -> None:
        text, self._unsure = self._unsure + text, ""
        self._read(text)

    def end(self, thought: str, may_call: bool) -> None:
        """`thought` is the reply's reasoning. A call at its end counts if the model has said nothing."""
        if self._read == self._thinking:
            self._reply.think_in_tags(self._unsure)
            self._unsure = ""
        held = "".join(self._held) + self._unsure
        text = held if held.strip() or "".join(self._said).strip() else thought
        if may_call and self._functions and (start := call_start(text)) is not None:
            calls = _calls_in(text[start:])
            if not _is_quoted(text[start:], self._context):
                self.slipped = not calls or any(call.name not in self._functions for call in calls)
                if not self.slipped:
                    self._say(held[:start])
                    for call in calls:
                        self._reply.add_call(call.name, self._typed(call))
                    return
        self._say(held)

    def _opening(self, text: str) -> None:
        start = text.lstrip()
        packed = "".join(start[:60].split())
        if start.startswith(THINK):
            self._read = self._thinking
            self._read(start.removeprefix(THINK))
        elif self._functions and packed.startswith(_BARE_OPENERS):
            self._read = self._holding
            self._read(text)
        elif THINK.startswith(start) or (self._functions and any(each.startswith(packed) for each in _BARE_OPENERS)):
            self._unsure = text
        else:
            self._read = self._saying if self._functions else self._say
            self._read(text)

    def _thinking(self, text: str) -> None:
        thought, closed, rest = text.partition(END_THINK)
        if not closed:
            thought = self._without_partial(text, (END_THINK,))
        self._reply.think_in_tags(thought)
        if closed:
            self._read = self._after_thinking
            self._read(rest)

    def _after_thinking(self, text: str) -> None:
        if text := text.lstrip():
            self._read = self._opening
            self._read(text)

    def _saying(self, text: str) -> None:
        if "<" in text or "[" in text:
            for opener in _OPENER.finditer(text):
                if not _in_quotation("".join(self._said) + text[: opener.start()]):
                    self._say(text[: opener.start()])
                    self._read = self._holding
                    self._read(text[opener.start() :])
                    return
            text = self._without_partial(text, _OPENERS)
        self._say(text)

    def _holding(self, text: str) -> None:
        self._held.append(text)

    def _say(self, text: str) -> None:
        if text:
            self._said.append(text)
            self._reply.say(text)

    def _without_partial(self, text: str, tags: tuple[str, ...]) -> str:
        start = max(text.rfind("<"), text.rfind("["))
        if start >= 0 and any(tag.startswith(text[start:]) for tag in tags):
            text, self._unsure = text[:start], text[start:]
        return text

    def _typed(self, call: WrittenCall) -> Json:
        arguments = dict(call.arguments)
        properties = as_object(self._functions[call.name]["parameters"]["properties"])
        for name, value in call.arguments.items() if call.untyped else ():
            kind = as_object(properties.get(name))
            if "string" not in str([kind.get("type"), kind.get("anyOf")]):
                with contextlib.suppress(ValueError, RecursionError):
                    arguments[name] = json.loads(value)
        return arguments


def is_written_call(text: str, context: Sequence[ContextItem] = ()) -> bool:
    """Whether the model meant to call a tool with this text, however badly, and was not quoting a call."""
    start = call_start(text)
    return start is not None and not _is_quoted(text[start:], context)


def call_start(text: str) -> int | None:
    """Where the first call begins, outside code blocks and quotations. JSON with no tag counts only by itself."""
    if text.lstrip().startswith(("{", "[")) and _calls_in(text):
        return 0
    for opener in _OPENER.finditer(text):
        body = _skip(_WRAPPING, text, opener.start())
        if (_NAME.match(text, body) or _JSON.match(text, body)) and not _in_quotation(text[: opener.start()]):
            return opener.start()
    return None


def _in_quotation(before: str) -> bool:
    line = before.rpartition("\n")[2]
    fenced = len(_FENCE.findall(before)) % 2 or line.count("`") % 2
    return bool(fenced) or line.startswith((">", "    ", "\t")) or line.endswith(('"', "'"))


def _is_quoted(text: str, context: Sequence[ContextItem]) -> bool:
    """Whether a file or a message holds the call. Text in a file must never become a command by being repeated."""
    sources = {"".join(source.split()) for source in [call.source for call in _leading_calls(text)] or [text]}
    for item in (encoded.decode() for encoded in context):
        if item["type"] in OUTPUT_OF.values() or item.get("role") == "user":
            given = text_of(item.get("output") or item.get("content") or "")
            given = "".join(re.sub(r"(?m)^ *\d+[\t:|]", "", given).split())  # Without the numbers of lines.
            if any(source in given for source in sources):
                return True
    return False


def _calls_in(text: str) -> list[WrittenCall]:
    """Nothing unless all of the text is whole calls: with anything left over, it has no one meaning."""
    calls = list(_leading_calls(text))
    rest = text.rpartition(calls[-1].source)[2] if calls else ""
    return calls if _WRAPPING.fullmatch(rest) else []


def _leading_calls(text: str) -> Iterator[WrittenCall]:
    at = 0
    with contextlib.suppress(ValueError, RecursionError):
        while (at := _skip(_WRAPPING, text, at)) < len(text):
            calls, at = _named_call(text, name) if (name := _NAME.match(text, at)) else _json_calls(text, at)
            yield from calls


def _named_call(text: str, name: re.Match[str]) -> tuple[list[WrittenCall], int]:
    arguments: Json = {}
    at = name.end()
    if as_json := _JSON.match(text, at):
        arguments, at = json.JSONDecoder(strict=False).raw_decode(text, as_json.end())
    while not as_json and (parameter := _PARAMETER.match(text, at)):
        arguments[parameter[1] or parameter[2]], at = parameter[3], parameter.end()
    closing = _CLOSING.match(text, at)
    if not isinstance(arguments, dict) or not (closing or name[3]):
        raise ValueError("the call is not whole")
    at = closing.end() if closing else at
    return [WrittenCall(name[1] or name[2] or name[3], arguments, text[name.start() : at], not as_json)], at


def _json_calls(text: str, start: int) -> tuple[list[WrittenCall], int]:
    found, at = json.JSONDecoder(strict=False).raw_decode(text, start)
    calls = []
    for each in map(as_object, found if isinstance(found, list) and found else [found]):
        arguments = each.get("arguments", each.get("parameters"))
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        if set(each) - {"type", "id"} not in _CALL_KEYS or not isinstance(arguments, dict):
            raise ValueError("it is no call")
        calls.append(WrittenCall(str(each["name"]), arguments, text[start:at]))
    return calls, at


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
