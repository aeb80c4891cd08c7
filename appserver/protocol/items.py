"""What a turn is made of."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Discriminator
from typing_extensions import TypedDict

from appserver.protocol.base import SNAKE_CASE
from appserver.support.jsons import Json
from appserver.support.text import snake

ImageDetail = Literal["auto", "low", "high", "original"]
CallStatus = Literal["inProgress", "completed", "failed"]
ActionStatus = Literal["inProgress", "completed", "failed", "declined"]

MOVED = "\n\nMoved to: "  # Ends the diff of a file that was moved, before its new path.


class ByteRange(TypedDict):
    """A stretch of a text, counted in UTF-8 bytes."""

    start: int
    end: int


class TextElement(TypedDict):
    """A part of a prompt that the client shows specially, such as a mention."""

    byteRange: ByteRange
    placeholder: NotRequired[str | None]


@SNAKE_CASE
class TextInput(TypedDict):
    """Text in a prompt."""

    type: Literal["text"]
    text: str
    text_elements: NotRequired[list[TextElement]]


class ImageInput(TypedDict):
    """An image in a prompt, given by its URL."""

    type: Literal["image"]
    url: str
    detail: NotRequired[ImageDetail | None]


class LocalImageInput(TypedDict):
    """An image in a prompt, given as a file for the server to read."""

    type: Literal["localImage"]
    path: str
    detail: NotRequired[ImageDetail | None]


class NamedInput(TypedDict):
    """A skill to load with a prompt, or something that the prompt mentions."""

    type: Literal["skill", "mention"]
    name: str
    path: str


UserInput = Annotated[TextInput | ImageInput | LocalImageInput | NamedInput, Discriminator("type")]


class Item(TypedDict):
    """What every item of a turn has."""

    id: str
    startedAtMs: NotRequired[int | None]
    completedAtMs: NotRequired[int | None]


class UserMessage(Item):
    """A prompt, or a steer."""

    type: Literal["userMessage"]
    clientId: str | None
    content: list[UserInput]


class AgentMessage(Item):
    """What the model said to the user."""

    type: Literal["agentMessage"]
    text: str
    phase: str | None


class Reasoning(Item):
    """What the model shows of its thinking."""

    type: Literal["reasoning"]
    summary: list[str]
    content: list[str]


class Plan(Item):
    """The plan that the model proposes in Plan mode."""

    type: Literal["plan"]
    text: str


class HookPromptFragment(TypedDict):
    """One hook's reason for sending the model back to work."""

    text: str
    hookRunId: str


class HookPrompt(Item):
    """What Stop hooks told the model when they kept its turn going."""

    type: Literal["hookPrompt"]
    fragments: list[HookPromptFragment]


class FunctionCallOutput(Item):
    """A tool's output that a client gave in place of a prompt."""

    type: Literal["functionCallOutput"]
    name: str
    namespace: str | None
    output: str | list[Json]


class CommandAction(TypedDict):
    """What one part of a shell command seems to do, for a client to show."""

    type: Literal["read", "listFiles", "search", "unknown"]
    command: str
    name: NotRequired[str]
    path: NotRequired[str | None]
    query: NotRequired[str | None]


class CommandExecution(Item):
    """A shell command, and what came of it."""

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
    """Whether a file is added, deleted or updated, and where it moves to."""

    type: Literal["add", "delete", "update"]
    move_path: NotRequired[str | None]


class FileUpdateChange(TypedDict):
    """The change to one file."""

    path: str
    kind: PatchChangeKind
    diff: str


class FileChange(Item):
    """An edit that the model makes to files."""

    type: Literal["fileChange"]
    changes: list[FileUpdateChange]
    status: ActionStatus


class McpToolCall(Item):
    """A call of an MCP server's tool."""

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
    """A call of a tool that the client runs."""

    type: Literal["dynamicToolCall"]
    namespace: str | None
    tool: str
    arguments: Any
    status: CallStatus
    contentItems: list[Json] | None
    success: bool | None
    durationMs: int | None


class AgentState(TypedDict):
    """How a sub-agent stands, with its last answer or error."""

    status: Literal["pendingInit", "running", "interrupted", "completed", "errored", "shutdown", "notFound"]
    message: str | None


class CollabAgentToolCall(Item):
    """A call that spawns, steers, waits for or closes sub-agents."""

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
    """A search that the provider ran for the model."""

    type: Literal["webSearch"]
    query: str
    action: Json | None


class ImageView(Item):
    """An image file that the model looked at."""

    type: Literal["imageView"]
    path: str


class ImageGeneration(Item):
    """An image that the provider made for the model."""

    type: Literal["imageGeneration"]
    status: str
    revisedPrompt: str | None
    savedPath: str | None


class ReviewMode(Item):
    """Marks the start of a review, or its end with the findings."""

    type: Literal["enteredReviewMode", "exitedReviewMode"]
    review: str


class ContextCompaction(Item):
    """Marks where the model's context was compacted."""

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


def is_final(state: AgentState) -> bool:
    return state["status"] != "running"


def agent_status(state: AgentState) -> str | Json:
    """The form that rollouts and the model have."""
    status = state["status"]
    return {status: state["message"]} if status in ("completed", "errored") else snake(status)
