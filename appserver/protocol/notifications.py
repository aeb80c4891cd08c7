"""Every notification that we send, with the members of its params. The test suite holds the server to this table."""

from typing import Literal

from typing_extensions import TypedDict

from appserver.protocol.fs import FileMatch
from appserver.protocol.goals import Goal
from appserver.protocol.history import ReadState
from appserver.protocol.hooks import HookRun
from appserver.protocol.items import ThreadItem
from appserver.protocol.threads import ThreadSettings, ThreadStatus, WireThread
from appserver.protocol.turns import TokenUsage, TurnError, WireTurn
from appserver.support.jsons import Json

Members = dict[str, object]


class PlanStep(TypedDict):
    """One step of the model's checklist."""

    step: str
    status: Literal["pending", "inProgress", "completed"]


class ApprovalReview(TypedDict):
    """What the automatic reviewer has made of a request for approval."""

    status: Literal["inProgress", "approved", "denied", "aborted"]
    rationale: str | None


OF_THREAD: Members = {"threadId": str}
OF_TURN: Members = OF_THREAD | {"turnId": str}
OF_ITEM: Members = OF_TURN | {"itemId": str}
DELTA: Members = OF_ITEM | {"delta": str}
OUTPUT: Members = {"stream": Literal["stdout", "stderr"], "deltaBase64": str, "capReached": bool}
HOOK: Members = OF_THREAD | {"turnId": str | None, "run": HookRun}
REVIEW: Members = OF_TURN | {
    "reviewId": str,
    "targetItemId": str,
    "action": Json,
    "review": ApprovalReview,
    "startedAtMs": int,
}

NOTIFICATIONS: dict[str, Members] = {
    "thread/started": {"thread": WireThread},
    "thread/status/changed": OF_THREAD | {"status": ThreadStatus},
    "thread/settings/updated": OF_THREAD | {"threadSettings": ThreadSettings},
    "thread/tokenUsage/updated": OF_TURN | {"tokenUsage": TokenUsage},
    "thread/name/updated": OF_THREAD | {"threadName": str},
    "thread/readState/changed": OF_THREAD | {"readState": ReadState},
    "thread/goal/updated": OF_THREAD | {"turnId": str | None, "goal": Goal},
    "thread/goal/cleared": OF_THREAD,
    "thread/queue/changed": OF_THREAD,
    "thread/sample/textDelta": {"requestId": str | int, "delta": str},
    "skills/changed": {},
    "thread/reverted": OF_THREAD,
    "thread/archived": OF_THREAD,
    "thread/unarchived": OF_THREAD,
    "thread/deleted": OF_THREAD,
    "thread/closed": OF_THREAD,
    "thread/environment/connected": OF_THREAD | {"environmentId": str},
    "thread/environment/disconnected": OF_THREAD | {"environmentId": str},
    "turn/started": OF_THREAD | {"turn": WireTurn},
    "turn/completed": OF_THREAD | {"turn": WireTurn},
    "turn/diff/updated": OF_TURN | {"diff": str},
    "turn/plan/updated": OF_TURN | {"explanation": str | None, "plan": list[PlanStep]},
    "item/started": OF_TURN | {"item": ThreadItem, "startedAtMs": int},
    "item/completed": OF_TURN | {"item": ThreadItem, "completedAtMs": int},
    "item/agentMessage/delta": DELTA,
    "item/plan/delta": DELTA,
    "item/reasoning/summaryTextDelta": DELTA | {"summaryIndex": int},
    "item/reasoning/summaryPartAdded": OF_ITEM | {"summaryIndex": int},
    "item/reasoning/textDelta": DELTA | {"contentIndex": int},
    "item/commandExecution/outputDelta": DELTA,
    "item/commandExecution/terminalInteraction": OF_ITEM | {"processId": str, "stdin": str},
    "item/autoApprovalReview/started": REVIEW,
    "item/autoApprovalReview/completed": REVIEW | {"completedAtMs": int, "decisionSource": Literal["agent"]},
    "hook/started": HOOK,
    "hook/completed": HOOK,
    "serverRequest/resolved": OF_THREAD | {"requestId": int},
    "error": OF_TURN | {"error": TurnError, "willRetry": bool},
    "warning": {"threadId": str | None, "message": str},
    "configWarning": {"summary": str, "details": None},
    "mcpServer/startupStatus/updated": OF_THREAD
    | {"name": str, "status": Literal["starting", "ready", "failed"], "error": str | None},
    "mcpServer/oauthLogin/completed": {
        "name": str,
        "loginId": str,
        "threadId": str | None,
        "success": bool,
        "error": str | None,
    },
    "fs/changed": {"watchId": str, "changedPaths": list[str]},
    "command/exec/outputDelta": {"processId": str} | OUTPUT,
    "process/outputDelta": {"processHandle": str} | OUTPUT,
    "process/exited": {
        "processHandle": str,
        "exitCode": int,
        "stdout": str,
        "stdoutCapReached": bool,
        "stderr": str,
        "stderrCapReached": bool,
    },
    "fuzzyFileSearch/sessionUpdated": {"sessionId": str, "query": str, "files": list[FileMatch]},
    "fuzzyFileSearch/sessionCompleted": {"sessionId": str},
    "account/login/completed": {"loginId": None, "success": bool, "error": None},
    "account/updated": {"authMode": Literal["apikey"] | None, "planType": None},
}
