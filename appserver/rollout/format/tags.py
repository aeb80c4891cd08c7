"""How the messages begin that a server has put in a context, and that no user or client wrote."""

# User messages that the reference does not count as prompts.
REFERENCE_NOTES = (
    "<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<skill>", "<external_",
    "<turn_aborted>", "<subagent_notification>", "<user_shell_command>",
)  # fmt: skip
# User messages of ours, which it does count.
OUR_NOTES = ("<agents_md ", "<goal_reminder>", "<review_request>")
HOOK_PROMPT = "<hook_prompt "

# The parts of an opening developer message, in either server, that are not the client's instructions.
BRIEFING = (
    "<permissions", "<skills", "<personality", "<collaboration_mode>", "<multi_agent_mode>", "<persistent_mode>",
    "<apps_instructions>", "<plugins_instructions>", "<environments_instructions>", "<model_instructions>",
    "<managed_developer_instructions>", "<model_switch>",
)  # fmt: skip
