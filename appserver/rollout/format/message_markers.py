"""How the messages begin that a server has put in a context, and that no user or client wrote."""

# User messages that the reference does not count as prompts.
REFERENCE_NOTES = (
    "<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<skill>", "<external_",
    "<turn_aborted>", "<subagent_notification>", "<user_shell_command>",
)  # fmt: skip
# User messages of ours, which it does count.
OUR_NOTES = ("<agents_md ", "<goal_reminder>", "<review_request>")
HOOK_PROMPT = "<hook_prompt "
SUMMARY = "The earlier part of this conversation was replaced by this summary."

# The parts of the message that shows a guided model its folder: the list, a whole file, and some lines of a long one.
SURVEY_PARTS = SURVEY, SURVEYED_FILE, SURVEYED_PART = "<external_files>", '<file path="', "<excerpt>\n"

# The parts of an opening developer message, in either server, that are not the client's instructions.
BRIEFING = (
    "<permissions", "<skills", "<personality", "<collaboration_mode>", "<multi_agent_mode>", "<persistent_mode>",
    "<apps_instructions>", "<plugins_instructions>", "<environments_instructions>", "<model_instructions>",
    "<managed_developer_instructions>", "<model_switch>", "<still_open>",
)  # fmt: skip
