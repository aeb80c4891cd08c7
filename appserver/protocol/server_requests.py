"""Every request that we send to a client, with the members of its params and of the result that it expects."""

from functools import cache
from typing import Any, Literal, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from appserver.protocol.base import explain
from appserver.protocol.items import CommandAction
from appserver.protocol.notifications import OF_ITEM, OF_THREAD, OF_TURN, Members
from appserver.support.jsons import Json

Decision = Literal["accept", "acceptForSession", "decline", "cancel"]


class Amendment(TypedDict):
    """The first words of the commands to allow from now on."""

    execpolicy_amendment: list[str]


class AcceptWithAmendment(TypedDict):
    """A decision that accepts a command, and saves a rule for others like it."""

    acceptWithExecpolicyAmendment: Amendment


class Question(TypedDict):
    """Something that the model asks the user."""

    id: str
    header: str
    question: str
    options: list[dict[str, str]]
    isOther: bool
    isSecret: bool


class Answer(TypedDict):
    """What the user chose or wrote for one question."""

    answers: list[str]


APPROVAL: Members = OF_ITEM | {"reason": str | None, "startedAtMs": int}
REFUSAL: Members = {"reason": NotRequired[str | None]}  # Ours: why it was declined, for the model.

SERVER_REQUESTS: dict[str, tuple[Members, Members]] = {
    "item/commandExecution/requestApproval": (
        APPROVAL
        | {
            "kind": Literal["command", "writeStdin"],
            "approvalId": NotRequired[str],
            "command": str,
            "cwd": str,
            "commandActions": list[CommandAction],
            "proposedExecpolicyAmendment": list[str] | None,
            "suggestedPrefix": NotRequired[list[str] | None],  # Ours: the same, if it was the model's idea.
            "leavesSandbox": NotRequired[bool],  # Ours.
            "availableDecisions": list[Decision | AcceptWithAmendment],
        },
        REFUSAL | {"decision": Decision | AcceptWithAmendment, "persist": NotRequired[Literal["session"]]},
    ),
    "item/fileChange/requestApproval": (
        APPROVAL | {"grantRoot": None, "offersAllEdits": bool},
        REFUSAL | {"decision": Decision, "allEdits": NotRequired[bool]},
    ),
    "item/tool/requestUserInput": (
        OF_ITEM | {"questions": list[Question], "isBlocking": bool},
        {"answers": dict[str, Answer]},
    ),
    "item/tool/call": (
        OF_TURN
        | {
            "callId": str,
            "namespace": str | None,
            "tool": str,
            "arguments": Any,
            "supportedResultFormat": Literal["structuredContent"],
        },
        {
            "success": bool,
            "contentItems": NotRequired[list[Json]],
            "structuredContent": NotRequired[Any],
            "errorMessage": NotRequired[str],
        },
    ),
    "mcpServer/elicitation/request": (
        OF_THREAD
        | {
            "turnId": str | None,
            "serverName": str,
            "mode": Literal["form"],
            "message": str,
            "requestedSchema": Json,
            "_meta": Json | None,
        },
        REFUSAL
        | {
            "action": Literal["accept", "decline", "cancel"],
            "content": NotRequired[Json | None],
            "_meta": NotRequired[Json | None],
        },
    ),
}


def fault_in_answer(method: str, result: object) -> str | None:
    """Why this is not a result that the request takes."""
    try:
        _result_validator(method).validate_python(result, strict=True)
    except ValidationError as error:
        return explain(error, result)
    return None


@cache
def _result_validator(method: str) -> TypeAdapter[Any]:
    make: Any = TypedDict
    return TypeAdapter(make("Result", SERVER_REQUESTS[method][1]))
