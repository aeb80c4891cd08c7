"""Every method that we serve, and its handler. A handler's annotations are the method's params and result."""

import importlib
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, NamedTuple, get_type_hints

from appserver.methods.call import Call
from appserver.protocol.base import Params

METHODS = {
    "thread/start": "threads.start",
    "thread/resume": "threads.resume",
    "thread/fork": "threads.fork",
    "thread/unsubscribe": "threads.unsubscribe",
    "thread/loaded/list": "list_search_threads.loaded",
    "thread/list": "list_search_threads.stored",
    "thread/search": "list_search_threads.search",
    "thread/searchOccurrences": "list_search_threads.search_occurrences",
    "thread/read": "history.read",
    "thread/turns/list": "history.list_turns",
    "thread/items/list": "history.list_items",
    "thread/items/read": "history.read_items",
    "thread/revert": "revert_inject.revert",
    "thread/files/diff": "undo.diff",
    "thread/files/restore": "undo.restore",
    "thread/files/redo": "undo.redo",
    "thread/rollback": "revert_inject.rollback",
    "thread/inject_items": "revert_inject.inject_items",
    "thread/archive": "rename_archive_delete.archive",
    "thread/unarchive": "rename_archive_delete.unarchive",
    "thread/delete": "rename_archive_delete.delete",
    "thread/name/set": "rename_archive_delete.set_name",
    "thread/metadata/update": "rename_archive_delete.update_metadata",
    "thread/readState/update": "rename_archive_delete.update_read_state",
    "thread/goal/set": "goals.set_goal",
    "thread/goal/get": "goals.get_goal",
    "thread/goal/clear": "goals.clear_goal",
    "thread/queue/add": "queue.add",
    "thread/queue/list": "queue.list_entries",
    "thread/queue/update": "queue.update",
    "thread/queue/delete": "queue.delete",
    "thread/queue/reorder": "queue.reorder",
    "thread/queue/start": "queue.start",
    "thread/sample": "side_questions.sample",
    "thread/sample/cancel": "side_questions.cancel",
    "thread/shellCommand": "terminals.shell_command",
    "thread/backgroundTerminals/list": "terminals.list_terminals",
    "thread/backgroundTerminals/terminate": "terminals.terminate",
    "thread/backgroundTerminals/clean": "terminals.clean",
    "thread/settings/update": "turns.update_settings",
    "thread/compact/start": "turns.start_compaction",
    "turn/start": "turns.start",
    "turn/steer": "turns.steer",
    "turn/continue": "durable.continue_turn",
    "thread/requests/list": "durable.list_requests",
    "thread/requests/answer": "durable.answer_request",
    "turn/settings/update": "turns.update_turn_settings",
    "turn/interrupt": "turns.interrupt",
    "review/start": "turns.start_review",
    "command/exec": "command_exec.execute",
    "command/exec/write": "command_exec.write",
    "command/exec/resize": "command_exec.resize",
    "command/exec/terminate": "command_exec.terminate",
    "process/spawn": "command_exec.spawn",
    "process/writeStdin": "command_exec.write_spawned",
    "process/resizePty": "command_exec.resize_spawned",
    "process/kill": "command_exec.kill_spawned",
    "environment/add": "environments.add",
    "environment/info": "environments.info",
    "environment/status": "environments.status",
    "config/read": "config.read",
    "config/value/write": "config.write_value",
    "config/batchWrite": "config.write_batch",
    "config/mcpServer/reload": "config.reload",
    "configRequirements/read": "config.read_requirements",
    "experimentalFeature/list": "list_features_hooks.features",
    "permissionProfile/list": "list_features_hooks.profiles",
    "collaborationMode/list": "list_features_hooks.modes",
    "skills/list": "skills.list_skills",
    "skills/extraRoots/set": "skills.set_extra_roots",
    "skills/config/write": "skills.write_switch",
    "hooks/list": "list_features_hooks.hooks",
    "app/list": "list_features_hooks.apps",
    "plugin/list": "list_features_hooks.plugins",
    "app/installed": "list_features_hooks.installed_apps",
    "plugin/installed": "list_features_hooks.installed_plugins",
    "model/list": "models.list_models",
    "modelProvider/list": "models.list_providers",
    "modelProvider/capabilities/read": "models.read_capabilities",
    "account/read": "account.read",
    "account/login/start": "account.login",
    "account/login/cancel": "account.cancel_login",
    "account/logout": "account.logout",
    "account/rateLimits/read": "account.read_rate_limits",
    "mcpServerStatus/list": "mcp.list_statuses",
    "mcpServer/tool/call": "mcp.call_tool",
    "mcpServer/resource/read": "mcp.read_resource",
    "mcpServer/oauth/login": "mcp.log_in",
    "fs/readFile": "fs.read_file",
    "fs/writeFile": "fs.write_file",
    "fs/getMetadata": "fs.get_metadata",
    "fs/readDirectory": "fs.read_directory",
    "fs/createDirectory": "fs.create_directory",
    "fs/remove": "fs.remove",
    "fs/copy": "fs.copy",
    "fs/watch": "fs.watch",
    "fs/unwatch": "fs.unwatch",
    "fuzzyFileSearch": "file_search.search",
    "fuzzyFileSearch/sessionStart": "file_search.start_session",
    "fuzzyFileSearch/sessionUpdate": "file_search.update_session",
    "fuzzyFileSearch/sessionStop": "file_search.stop_session",
}

# Methods that start with one of these need the `experimentalApi` capability.
EXPERIMENTAL = (
    "environment/",
    "thread/settings/update",
    "turn/settings/update",
    "thread/readState/update",
    "thread/items/read",
    "thread/backgroundTerminals/",
    "collaborationMode/list",
    "process/",
    "fuzzyFileSearch/",
)

# These work on this machine, so they are refused where the user has ruled that out.
ON_THIS_MACHINE = ("command/exec", "process/", "fs/")

# These say what the agent may do. A param of theirs that we do not know may be a restriction, so it is warned of.
SET_PERMISSIONS = (
    "thread/start",
    "thread/resume",
    "thread/fork",
    "thread/settings/update",
    "turn/start",
    "turn/settings/update",
    "review/start",
    "command/exec",
    "process/spawn",
)

# These read and write files of the home, so they take effect in the order sent, as those of one thread do.
SHARE_THE_HOME = ("config/", "account/", "skills/")

# These may set a turn going, so an interrupt that is sent after one waits for it. See `Call.let_interrupts_pass`.
LEAD_TO_TURNS = (
    "turn/",
    "review/start",
    "thread/compact/start",
    "thread/shellCommand",
    "thread/resume",
    "thread/queue/",
    "thread/requests/answer",
    "thread/goal/set",
)

# A short request for one of these may get a long answer, so none is begun while its client is behind with its reading.
LONG_READS = (
    "thread/read",
    "thread/list",
    "thread/search",
    "thread/turns/list",
    "thread/items/",
    "thread/queue/list",
    "thread/files/diff",
    "fs/read",
    "config/read",
    "skills/list",
)
# So may these, which also change something. Each holds its thread's lock while it works.
LONG_ANSWERS = ("thread/resume", "thread/fork", "thread/revert", "thread/rollback")


class Method(NamedTuple):
    """A handler, and the types of its params and result."""

    handler: Callable[[Call, Any], Awaitable[object]]
    params: type[Params]
    result: Any


@cache
def resolve(name: str) -> Method:
    """A subject's module is imported when one of its methods is first called."""
    module, _, function = METHODS[name].partition(".")
    handler = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    hints = get_type_hints(handler)
    return Method(handler, hints["params"], hints["return"])
