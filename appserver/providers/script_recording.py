"""Turning a stored thread into a script, with which the scripted provider plays the model's part again."""

import re
from collections.abc import Iterator
from typing import Any

from appserver.protocol.responses_api import OUTPUT_OF, text_of
from appserver.protocol.turns import TurnError
from appserver.providers.scripted import opened_by, prompt_in
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.rollout import Rollout
from appserver.support.jsons import Json, loads, without_nulls

# The status that gives each kind of error again. Other kinds carry their status, or have none.
STATUSES = {"usageLimitExceeded": 402, "contextWindowExceeded": 413, "internalServerError": 500}
CODES = {
    "modelNotFound": "model_not_found",
    "serverOverloaded": "server_is_overloaded",
    "cyberPolicy": "cyber_policy",
    "rateLimitExceeded": "rate_limit_exceeded",
}


def script_of(rollout: Rollout, sub_agents: list[Rollout]) -> list[Json]:
    """A thread alone gives lines that answer any prompt. With sub-agents, each line waits for its own."""
    lines = [line for one in (rollout, *sub_agents) for line in _Recorder(one).lines()]
    if not sub_agents:
        return [without_nulls(line | {"when": None}) for line in lines]
    # A prompt may hold a shorter one, whose lines must then not come first.
    return sorted(map(without_nulls, lines), key=lambda line: -len(line.get("when", "")))


class _Recorder:
    """Reads one thread's context, in which a response is a run of the model's items."""

    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout
        self._prompt: str | None = None
        self._calls: dict[str, Json] = {}  # By id.
        self._openers: dict[int | str, Json] = {}  # By the session or sub-agent that each opened.
        self._names = 0
        folder = rollout.fold.settings.get("cwd", rollout.header.cwd).rstrip("/")
        self._folder = re.compile(rf"(?<![\w./-]){re.escape(folder)}(?![\w.-])") if folder else None

    def lines(self) -> Iterator[Json]:
        fold = self._rollout.fold
        turns = list(fold.history.turns)
        for turn, end in zip(turns, [*(turn.mark.length for turn in turns[1:]), None], strict=False):
            # A review has a context of its own, and a user's command or a compaction takes no line.
            if not turn.ids_of("enteredReviewMode"):
                yield from self._turn(turn, fold.context.everything(self._rollout.payload_at, turn.mark.length, end))

    def _turn(self, turn: StoredTurn, items: Iterator[Json]) -> list[Json]:
        lines: list[Json] = []
        line: Json | None = None  # The response that is being read.
        asked = False  # Whether the model is due a request.
        for item in items:
            if part := self._part(item):
                if line is None:
                    lines.append(line := {"when": self._prompt})
                for member, value in part.items():
                    joint: Any = [] if member == "calls" else "\n\n"
                    line[member] = line[member] + joint + value if member in line else value
                asked = False
            elif item["type"] in OUTPUT_OF.values() and (call := self._calls.get(item.get("call_id", ""))):
                if handle := opened_by(item):
                    self._openers.setdefault(handle, call)
                line, asked = None, not text_of(item.get("output")).startswith("aborted")
            elif item["type"] == "message" and item["role"] != "assistant":
                if text_of(item["content"]).startswith("<turn_aborted>"):
                    break
                line = None
                if (prompt := prompt_in(item)) is not None:
                    self._prompt, asked = self._portable(prompt) or None, True
        if turn.error and not turn.ids_of("contextCompaction"):
            lines.append({"when": self._prompt, **_failure(turn.error)})
        elif turn.status != "completed" and (line or asked):  # It was interrupted while the model had the word.
            if line is None:
                lines.append(line := {"when": self._prompt})
            line["stall"] = True
        return lines

    def _part(self, item: Json) -> Json | None:
        """What an item of the model's adds to its line."""
        match item:
            case {"type": "reasoning"}:
                thoughts = "\n\n".join(part.get("text", "") for part in item["summary"] or item.get("content") or ())
                return {"reasoning": thoughts} if thoughts else None
            case {"type": "message", "role": "assistant"}:
                return {"text": text} if (text := text_of(item["content"])) else None
            case {"type": "function_call" | "custom_tool_call"}:
                call = {"name": item["name"], "namespace": item.get("namespace"), "arguments": _arguments(item)}
                call = self._calls[item["call_id"]] = without_nulls(self._portable(call))
                return {"calls": [call]}
        return None

    def _portable(self, value: Any, member: str = "") -> Any:
        """Without the ids of this run, and without its folder, which a replay must leave alone."""
        if isinstance(value, dict):
            return {key: self._portable(inner, key) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._portable(inner, member) for inner in value]
        if (isinstance(value, str) or (type(value) is int and member == "session_id")) and value in self._openers:
            opener = self._openers[value]
            if "opens" not in opener:
                self._names += 1
                opener["opens"] = f"{'agent' if isinstance(value, str) else 'session'}{self._names}"
            return f"${opener['opens']}"
        return self._folder.sub(".", value) if self._folder and isinstance(value, str) else value


def _arguments(call: Json) -> Json:
    if call["type"] == "custom_tool_call":
        return {"input": call["input"]}
    try:
        given = loads(call["arguments"].encode())
    except ValueError:
        return {}
    return given if isinstance(given, dict) else {}


def _failure(error: TurnError) -> Json:
    message, info = error["message"] or "The turn failed.", error["codexErrorInfo"]
    if isinstance(info, dict):
        status = next((details.get("httpStatusCode") for details in info.values() if isinstance(details, dict)), None)
    elif info in CODES:
        return {"error": {"code": CODES[info], "message": message}}
    else:
        status = STATUSES.get(str(info))
    return {"error": message, "status": status if isinstance(status, int) and 400 <= status < 600 else None}
