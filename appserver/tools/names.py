"""What the model's instructions call things that belong to tools. Nothing else outside this package names one."""

ASKING = "request_user_input"
ENDING_A_GOAL = "update_goal"
ESCALATING = "require_escalated"
PATCHING = "apply_patch"
EDITING = "edit_file"
WRITING = "write_file"
RUNNING = "exec_command"
