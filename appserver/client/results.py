"""What a finished turn comes to: its answer, and its items as messages for a transcript."""

from dataclasses import dataclass, field, replace
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from appserver.client.items import headline, outcome, setback, text_of
from appserver.client.usage import TurnUsage
from appserver.support.jsons import Json

OutputT = TypeVar("OutputT", default=Any)


@dataclass(frozen=True, slots=True)
class TurnResult(Generic[OutputT]):
    """How a turn ended. `output` is the answer as the type that `run` asked for, if the turn completed."""

    turn_id: str
    status: Literal["completed", "interrupted", "failed"]
    text: str
    messages: list[Json]
    items: list[Json]
    error: Json | None
    usage: TurnUsage = field(default_factory=TurnUsage)
    output: OutputT | None = None


class TurnFailed(Exception):
    """The turn ended in an error. `result` holds what it did before that."""

    def __init__(self, result: TurnResult) -> None:
        super().__init__(result.error["message"] if result.error else "the turn failed")
        self.result = result


def result_of(turn: Json, items: list[Json]) -> TurnResult:
    """`turn` is from `turn/completed` or from history, and `items` are all that it completed."""
    said = [item for item in items if item["type"] == "agentMessage" and item["text"]]
    answer = next((item for item in reversed(said) if item.get("phase") != "commentary"), None)
    text = answer["text"] if answer else ""
    usage = TurnUsage.of(turn.get("usage") or [], turn.get("startedAt"))
    messages = _messages(turn["id"], items, answer)
    return TurnResult(turn["id"], turn["status"], text, messages, items, turn.get("error"), usage)


def failed(result: TurnResult, message: str, kind: str = "other") -> TurnResult:
    """For a failure that the library finds, and the server knows nothing of."""
    error = {"message": message, "codexErrorInfo": kind, "additionalDetails": None}
    return replace(result, status="failed", error=error)


def joined(first: TurnResult, repair: TurnResult) -> TurnResult:
    """Two turns as one result. It has the id of the first, in which the work was done."""
    return replace(
        repair,
        turn_id=first.turn_id,
        messages=first.messages + repair.messages,
        items=first.items + repair.items,
        usage=first.usage + repair.usage,
    )


def _messages(turn_id: str, items: list[Json], answer: Json | None) -> list[Json]:
    """Identities name what a message is to its turn, never its position, so they are the same wherever it is sent."""
    prompt = next((item for item in items if item["type"] == "userMessage"), None)
    messages: dict[str, Json] = {}
    for item in items:
        role, content = _role_and_content(item)
        if not content:
            continue
        if item is prompt:
            name = "prompt"
        elif item is answer:
            name = "assistant"
        elif item["type"] == "reasoning":
            name = "reasoning"
            if name in messages:  # All of a turn's reasoning is one message.
                content = f"{messages[name]['content']}\n\n{content}"
        else:
            name = item["id"]
        messages[name] = {"role": role, "content": content, "identity": f"{turn_id}:{name}"}
    return list(messages.values())


def _role_and_content(item: Json) -> tuple[str, str]:
    match item["type"]:
        case "userMessage":
            return "user", text_of(item["content"])
        case "hookPrompt":
            return "user", text_of(item["fragments"])
        case "agentMessage" | "plan":
            return "assistant", item["text"]
        case "reasoning":
            return "assistant", text_of(item.get("summary") or item.get("content"))
        case "contextCompaction":
            return "system", "The conversation was compacted."
    return "tool", text_of([headline(item), setback(item), outcome(item)])
