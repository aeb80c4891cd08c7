"""What a turn is made of."""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from appserver.support.jsons import Json
from appserver.support.models import Discriminator

ImageDetail = Literal["auto", "low", "high", "original"]
CallStatus = Literal["inProgress", "completed", "failed"]
ActionStatus = Literal["inProgress", "completed", "failed", "declined"]

MOVED = "\n\nMoved to: "  # Ends the diff of a file that was moved, before its new path.


class ByteRange(TypedDict):
    start: int
    end: int


class TextElement(TypedDict):
    byteRange: ByteRange
    placeholder: NotRequired[str | None]


class TextInput(TypedDict):
    type: Literal["text"]
    text: str
    text_elements: NotRequired[list[TextElement]]


class ImageInput(TypedDict):
    type: Literal["image"]
    url: str
    detail: NotRequired[ImageDetail | None]


class LocalImageInput(TypedDict):
    type: Literal["localImage"]
    path: str
    detail: NotRequired[ImageDetail | None]


class NamedInput(TypedDict):
    type: Literal["skill", "mention"]
    name: str
    path: str


UserInput = Annotated[TextInput | ImageInput | LocalImageInput | NamedInput, Discriminator("type")]


class Item(TypedDict):
    id: str
    startedAtMs: NotRequired[int | None]
    completedAtMs: NotRequired[int | None]


class UserMessage(Item):
    type: Literal["userMessage"]
    clientId: str | None
    content: list[UserInput]


class AgentMessage(Item):
    type: Literal["agentMessage"]
    text: str
    phase: str | None


class Reasoning(Item):
    type: Literal["reasoning"]
    summary: list[str]
    content: list[str]


class Plan(Item):
    type: Literal["plan"]
    text: str


class HookPromptFragment(TypedDict):
    text: str
    hookRunId: str


class HookPrompt(Item):
    type: Literal["hookPrompt"]
    fragments: list[HookPromptFragment]


class FunctionCallOutput(Item):
    type: Literal["functionCallOutput"]
    name: str
    namespace: str | None
    output: str | list[Json]


class CommandAction(TypedDict):
    type: Literal["read", "listFiles", "search", "unknown"]
    command: str
    name: NotRequired[str]
    path: NotRequired[str | None]
    query: NotRequired[str | None]


class CommandExecution(Item):
    type: Literal["commandExecution"]
    command: str
    cwd: str
    processId: str | None
    source: Literal["agent", "userShell", "unifiedExecStartup", "unifiedExecInteraction"]
    status: ActionStatus
    commandActions: list[CommandAction]
    aggregatedOutput: str | None
    exitCode: int | None
    durationMs: int | None


class PatchChangeKind(TypedDict):
    type: Literal["add", "delete", "update"]
    move_path: NotRequired[str | None]


class FileUpdateChange(TypedDict):
    path: str
    kind: PatchChangeKind
    diff: str


class FileChange(Item):
    type: Literal["fileChange"]
    changes: list[FileUpdateChange]
    status: ActionStatus


class McpToolCall(Item):
    type: Literal["mcpToolCall"]
    server: str
    tool: str
    arguments: Any
    status: CallStatus
    readOnlyHint: bool | None
    result: Json | None
    error: Json | None
    durationMs: int | None


class DynamicToolCall(Item):
    type: Literal["dynamicToolCall"]
    namespace: str | None
    tool: str
    arguments: Any
    status: CallStatus
    contentItems: list[Json] | None
    success: bool | None
    durationMs: int | None


class AgentState(TypedDict):
    status: Literal["pendingInit", "running", "interrupted", "completed", "errored", "shutdown", "notFound"]
    message: str | None


class CollabAgentToolCall(Item):
    type: Literal["collabAgentToolCall"]
    tool: str
    status: CallStatus
    senderThreadId: str
    receiverThreadIds: list[str]
    prompt: str | None
    model: str | None
    reasoningEffort: str | None
    agentsStates: dict[str, AgentState]


class SubAgentActivity(Item):
    """Found only in threads that the reference wrote."""

    type: Literal["subAgentActivity"]
    kind: str
    agentPath: str
    agentThreadId: str


class WebSearch(Item):
    type: Literal["webSearch"]
    query: str
    action: Json | None


class ImageView(Item):
    type: Literal["imageView"]
    path: str


class ImageGeneration(Item):
    type: Literal["imageGeneration"]
    status: str
    revisedPrompt: str | None
    savedPath: str | None


class ReviewMode(Item):
    type: Literal["enteredReviewMode", "exitedReviewMode"]
    review: str


class ContextCompaction(Item):
    type: Literal["contextCompaction"]


ThreadItem = (
    UserMessage
    | AgentMessage
    | Reasoning
    | Plan
    | HookPrompt
    | FunctionCallOutput
    | CommandExecution
    | FileChange
    | McpToolCall
    | DynamicToolCall
    | CollabAgentToolCall
    | SubAgentActivity
    | WebSearch
    | ImageView
    | ImageGeneration
    | ReviewMode
    | ContextCompaction
)


def prompt_text(content: list[UserInput]) -> str:
    return "\n".join(part["text"] for part in content if part["type"] == "text")
