"""What a hook's exit code and output mean."""

import json

import pytest

from appserver.hooks.outcome import read_outcome


def specific(**fields):
    return {"hookSpecificOutput": {"hookEventName": "any", **fields}}


@pytest.mark.parametrize(
    ("event", "output", "status", "kinds"),
    [
        ("SessionStart", "plain", "completed", ["context"]),
        ("PreToolUse", "plain", "completed", []),
        ("Stop", "plain", "failed", ["error"]),
        ("SessionEnd", "{broken", "completed", []),
        ("Stop", "[]", "failed", ["error"]),
        ("Stop", {"decision": None, "continue": True}, "completed", []),
        ("Stop", {"decision": "block", "reason": " "}, "failed", ["error"]),
        ("Stop", specific(additionalContext="x"), "failed", ["error"]),
        ("Stop", {"continue": False}, "stopped", []),
        ("PreCompact", {"continue": False}, "stopped", ["stop"]),
        ("PreCompact", {"decision": "block", "reason": "x"}, "failed", ["error"]),
        ("PreToolUse", {"continue": False}, "failed", ["error"]),
        ("PreToolUse", {"suppressOutput": True}, "failed", ["error"]),
        ("PreToolUse", specific(permissionDecision="ask"), "failed", ["error"]),
        ("PreToolUse", specific(permissionDecision="allow"), "failed", ["error"]),
        ("PreToolUse", specific(permissionDecision="deny"), "failed", ["error"]),
        ("PreToolUse", specific(updatedInput={}), "failed", ["error"]),
        ("PermissionRequest", {"decision": "block", "reason": "x"}, "failed", ["error"]),
        ("PermissionRequest", specific(decision={"behavior": "allow", "updatedInput": {}}), "failed", ["error"]),
        ("PermissionRequest", specific(decision={"behavior": "deny"}), "blocked", ["feedback"]),
        ("Interrupt", {"systemMessage": "x"}, "completed", ["warning"]),
        (
            "UserPromptSubmit",
            {"decision": "block", "reason": "r", "systemMessage": "w", **specific(additionalContext="c")},
            "blocked",
            ["warning", "context", "feedback"],
        ),
    ],
)
def test_output_means_what_the_event_allows(event, output, status, kinds):
    outcome = read_outcome(event, 0, output if isinstance(output, str) else json.dumps(output), "")
    assert (outcome.status, [entry["kind"] for entry in outcome.entries]) == (status, kinds)


@pytest.mark.parametrize(
    ("event", "stderr", "status"),
    [("Stop", "why", "blocked"), ("Stop", " ", "failed"), ("SessionStart", "why", "failed")],
)
def test_exit_code_two_blocks_only_with_a_reason_and_where_blocking_exists(event, stderr, status):
    assert read_outcome(event, 2, "", stderr).status == status
