"""What is stored, and what a memory system may read of it."""

from enum import IntEnum

from appserver.protocol.responses_api import REQUIRED
from appserver.rollout.format.records import Record
from appserver.support.jsons import Json


class Level(IntEnum):
    """How much of its work a thread stores."""

    LIMITED = 1  # Legacy threads.
    EXTENDED = 2  # Paginated threads, and legacy ones with `persistExtendedHistory`.
    NEVER = 3


# The lowest level that keeps each kind of record. To append a kind that is not listed is a bug, and raises.
# No record is made of deltas, begin events, warnings, retries, hook runs, diffs or plan updates.
KEPT = {
    Level.LIMITED: (
        "session_meta", "turn_context", "compacted", "thread_settings_applied", "thread_name_updated",
        "task_started", "task_complete", "turn_aborted", "thread_rolled_back", "token_count",
        "user_message", "agent_message", "agent_reasoning", "agent_reasoning_raw_content", "patch_apply_end",
        "context_compacted", "entered_review_mode", "exited_review_mode", "image_generation_end",
        "UserMessage", "AgentMessage", "Reasoning", "FileChange", "ContextCompaction", "ImageGeneration",
        "EnteredReviewMode", "ExitedReviewMode", "Plan", "FunctionCallOutput", "HookPrompt",
        "appserver_waiting", "appserver_text", "appserver_briefing", "appserver_instructions",
        "appserver_goal", "appserver_read_state", "appserver_extended", "appserver_queue", "appserver_git",
        "appserver_turn", "appserver_call", "appserver_request", "appserver_config",
        "appserver_snapshot", "appserver_restore",
    ),
    Level.EXTENDED: (
        "error", "exec_command_end", "mcp_tool_call_end", "web_search_end", "view_image_tool_call",
        "dynamic_tool_call_response", "appserver_approval_review",
        "CommandExecution", "McpToolCall", "WebSearch", "ImageView", "DynamicToolCall", "CollabAgentToolCall",
    ),
}  # fmt: skip
_LEVELS = {kind: level for level, kinds in KEPT.items() for kind in kinds}

_NOT_MEMORIES = ("reasoning", "image_generation_call", "compaction", "context_compaction")


def kind_of(record: Record) -> str:
    """Its own type, its event's, or that of the item that it completes."""
    kind: str = record.payload["type"] if record.type == "event_msg" else record.type
    return str(record.payload["item"]["type"]) if kind == "item_completed" else kind


def level_of(record: Record) -> Level:
    if record.type == "response_item":  # Models and clients make these, so an unknown type is no fault of ours.
        return Level.LIMITED if record.payload["type"] in REQUIRED else Level.NEVER
    if (kind := kind_of(record)) not in _LEVELS:
        raise LookupError(f"the record kind `{kind}` is not listed in policy.KEPT")
    return _LEVELS[kind]


def is_memory(item: Json) -> bool:
    return item["type"] in REQUIRED and item["type"] not in _NOT_MEMORIES and item.get("role") != "developer"
