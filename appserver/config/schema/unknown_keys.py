"""Config keys that no table of ours declares. Each of the reference's is refused or safe to ignore; any other warns.

Keys are dotted, `*` stands for any name, and an entry covers all that is below it. A test holds these lists to the
reference. A key that narrows what the agent may do is never ignored.
"""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, get_args, get_origin

from typing_extensions import is_typeddict

from appserver.config.schema.keys_and_defaults import FEATURES, LOOSE_KEYS, OLD_FEATURE_NAMES, ConfigValues
from appserver.config.schema.table import Table
from appserver.protocol.base import spellings

# Each key and its remedy. Loading fails while one of these is switched on.
REFUSED = {
    "features.network_proxy": "commands get the whole network or none; switch their network off",
    "features.credential_masking": "keep credentials from commands with `shell_environment_policy`",
    "features.rollout_budget": "limit spending with `max_turn_tokens`",
    "features.multi_agent_v2.disable_native_tools": "switch sub-agents off with `agents.enabled = false`",
    "responses.process_mode": "each tool call starts as soon as it has arrived; remove the key",
}
# The value with which a refused key asks for what we do anyway.
HARMLESS = {"responses.process_mode": "streaming"}

# Each reason, and the keys that it covers.
IGNORED = {
    "Only the reference's own terminal UI and desktop app read it": """
        audio check_for_update_on_startup desktop disable_paste_burst file_opener hide_agent_reasoning
        history.max_bytes notice plan_mode_reasoning_effort show_raw_agent_reasoning
        suppress_unstable_features_warning tui
    """,
    "Only the command line reads it": "history.persistence oss_provider",
    "We send no telemetry": "analytics.enabled feedback.enabled otel responses_api_metadata",
    "It concerns a ChatGPT account, which is not offered": """
        apps_mcp_product_sku chatgpt_base_url cloud daybreak forced_chatgpt_workspace_id mcp_enterprise_managed_auth
        orchestrator
    """,
    "It configures something that the agent does not have here": """
        apps browser_use code_mode.heartbeat_interval_s computer_use experimental_realtime_start_instructions
        experimental_realtime_webrtc_call_base_url experimental_realtime_ws_backend_prompt
        experimental_realtime_ws_base_url experimental_realtime_ws_model experimental_realtime_ws_startup_context
        include_apps_instructions marketplaces memories plugins realtime skills.bundled.enabled tool_suggest windows
    """,
    "It places or tunes the reference's own files": """
        allow_symlinked_codex_home experimental_thread_store experimental_thread_store_endpoint log_dir
        model_catalog_json rollout_trace.max_bytes rollout_trace.max_payload_bytes sqlite_home
    """,
    "It only tunes wording or waiting": """
        agents.interrupt_message auto_review.circuit_break_action auto_review.conversation_history_max_output_tokens
        auto_review.experimental_conversation_history_prompt auto_review.timeout_ms background_terminal_max_timeout
        include_collaboration_mode_instructions include_environment_context_time mcp_optional_startup_grace_ms
        mcp_servers.*.name mcp_servers.*.startup_readiness
        mcp_servers.*.tool_input_schema_max_bytes model_providers.*.auth.refresh_interval_ms
        model_providers.*.auth.timeout_ms
    """,
    "It offers a transport or a service that we do not use": """
        model_providers.*.model_catalog_url model_providers.*.supports_standalone_web_search
        model_providers.*.supports_websockets model_providers.*.usage_url model_providers.*.websocket_connect_timeout_ms
    """,
    "It is a way of logging in that is not offered, so the server refuses us and says why": """
        model_providers.*.auth.cwd model_providers.*.aws model_providers.*.credential_file
        model_providers.*.gateway_oauth model_providers.*.location model_providers.*.project_id
    """,
    "The reference no longer acts on it": """
        agents.job_max_runtime_seconds experimental_use_unified_exec_tool ghost_snapshot js_repl_node_module_dirs
        js_repl_node_path profiles shell_environment_policy.experimental_use_profile
    """,
}

# The same, for the names under `[features]`.
IGNORED_FEATURES = {
    "It switches something that the agent does not have here": """
        agent_message_board agent_message_board_mcp apps apps_early_resource_discovery artifact auth_elicitation
        browser_annotation_api browser_use browser_use_external browser_use_full_cdp_access catalog_apps_instructions
        chronicle code_mode code_mode_all_tools_schema code_mode_host code_mode_host_grpc
        code_mode_host_output_truncation code_mode_interrupt code_mode_mcp_result_dedup code_mode_only
        code_mode_only_strict_3p_tools code_mode_prewarm code_mode_schema_composition code_mode_tool_search
        codex_apps_mcp_2026_07_28 computer_use config_tools connector_tool_result_passthrough connectors
        context_management defer_async_user_messaging defer_current_time_tool defer_image_generation deferred_executor
        enable_mcp_apps exec_permission_approvals executor_capability_discovery executor_capability_discovery_v2
        external_agent_memory_import file_backed_tool_audio guardian_audio_transcription image_generation
        image_generation_animation mcp_shared_repl_cwd memories memory_tool model_catalog_lookup
        multi_agent_v2_dynamic_tools multi_env_copy_file multi_environment_mcp plugin_discovery_prefetch plugin_sharing
        plugins powershell_shell_version prediction_preserve_parent_tools prefer_mxc realtime_frames_local
        recommended_plugins remote_plugin request_permissions_tool runtime_agent_instances send_message_to_user_async
        skill_mcp_dependency_install skill_search sleep_tool standalone_web_search subagent_thread_environments
        token_budget tool_registry tool_suggest wake_on_agent_messages windows_sandbox_service workspace_dependencies
    """,
    "It concerns the reference's own apps, accounts or telemetry": """
        analytics_plan_history api_key_cyber_access_programs api_key_model_discovery bedrock_setup_wizard cli_daybreak
        cli_resume_account_check critical_path_timing daemon_auto_start daemon_updates daybreak_program_propagation
        executed_tool_call_metadata fast_mode gateway_setup_wizard gcp_setup_wizard in_app_browser in_app_chat
        in_app_dictation in_app_local_automation in_app_updates in_app_voice mcp_refresh_reason_telemetry mentions_v2
        pets pets_creation prevent_idle_sleep psp runtime_metrics secret_auth_storage simplified_selection_hints
        statsig_gates suppress_model_change_announcements tui_dots tui_extensions_statusline tui_multi_backend
        tui_workspace ultrafast_mode use_agent_identity use_xaa
    """,
    "It chooses how the reference does a job, not what the agent may do": """
        app_server_websocket_compression apply_patch_streaming_events async_compaction async_compaction_root_only
        background_paginated_rollout_migration command_sessions_world_state compact_filesystem_context
        compaction_image_budget compress_skill_paths concurrent_reasoning_summaries content_item_kinds
        current_time_reminder cwd_relative_turn_diffs defer_environment_context defer_goal_tools
        defer_mailbox_preemption deferred_tool_world_state enable_request_compression
        guardian_conversation_history_tools guardian_denial_reconsideration guardian_enhanced_node_repl_transcripts
        guardian_include_additional_context guardian_native_multi_agent_history guardian_nested_approval_context
        guardian_node_repl_transcript_images guardian_recorded_items guardian_reuse_parent_compaction
        guardian_root_handoff_context guardian_trust_orchestrator_connectors guardianv2 guardianv2_decisions_comparison
        guardianv3 hide_model_catalog_in_context image_resize_notice incremental_exec_tools incremental_tools
        incremental_tools_legacy incremental_tools_legacy_gcp interrupt_on_cancel local_thread_store_compression
        login_shell_package_path mcp_connection_sharing mcp_lazy_stdio_startup
        mcp_oauth_refresh_coordination mcp_tool_list_changed model_catalog_in_context non_prefixed_mcp_tool_names
        nonfatal_clock_read_errors omit_app_server_notification_media omit_skill_descriptions
        omit_tool_namespace_descriptions output_token_replay per_environment_context reasoning_effort_override
        respect_system_proxy restored_history_prewarm retain_client_developer_messages retain_client_tool_outputs
        safe_image_decoder shell_snapshot_v2 skill_catalog_deltas step_model_switching subagent_default_context_limits
        system_proxy_fallback terminal_visualization_instructions tool_call_mcp_elicitation unbounded_connection_retries
        unified_image_budget untrusted_as_tool_output use_legacy_landlock utc_environment_date
    """,
    "It tunes a second set of tools for sub-agents, which we do not offer": """
        multi_agent_v2.default_wait_timeout_ms multi_agent_v2.disable_direct_message multi_agent_v2.enabled
        multi_agent_v2.expose_spawn_agent_model_overrides multi_agent_v2.hide_spawn_agent_metadata
        multi_agent_v2.max_wait_timeout_ms multi_agent_v2.message_board_in_memory multi_agent_v2.message_board_remote
        multi_agent_v2.min_wait_timeout_ms multi_agent_v2.multi_agent_mode_hint_text multi_agent_v2.non_code_mode_only
        multi_agent_v2.preserve_fork_prefix multi_agent_v2.root_agent_usage_hint_text
        multi_agent_v2.subagent_developer_instructions multi_agent_v2.subagent_usage_hint_text
        multi_agent_v2.tool_namespace multi_agent_v2.usage_hint_enabled multi_agent_v2.usage_hint_text
        multi_agent_v2.wait_agent_enabled
    """,
    "We always ask before writing to a command that left the sandbox": "write_stdin_approval",
    "The key `web_search` has replaced it": "web_search web_search_cached web_search_request",
    "It only moves the default of the key `web_search` to indexed pages": "web_search_indexed_default",
    "The reference no longer acts on it": """
        apply_patch_freeform apply_patch_preserve_line_endings apps_mcp_path_override code_mode_buffered_exec
        code_mode_tool_description_first codex_git_commit collaboration_modes elevated_windows_sandbox enable_fanout
        experimental_windows_sandbox external_migration guardian_ext guardian_native_action_framing
        image_detail_original item_ids js_repl js_repl_tools_only local_thread_store_shared_compression multi_agent_mode
        personality plugin_hooks realtime_conversation remote_control remote_models request_rule resize_all_images
        responses_websockets responses_websockets_v2 search_tool send_async_message shell_zsh_fork
        skill_env_var_dependency_prompt sqlite stable_environment_tools steer terminal_resize_reflow tool_search
        tool_search_always_defer_mcp_tools transcript_v2 tui_app_server unavailable_dummy_tools undo unified_exec
        unified_exec_zsh_fork use_linux_sandbox_bwrap workspace_owner_usage_nudge worktrees
    """,
}

# Each name, and the names below it. `*` is any name, and anything may stand below a name that has none.
KeyTree = dict[str, "KeyTree"]

ROLE_KEYS = ("name", "description", "config_file", "nickname_candidates")
# In TOML, a line added at the end of a file joins its last table. These must not get lost in one that we never read.
_SAFETY_KEYS = ("sandbox_mode", "approval_policy", "default_permissions")


@cache
def known_keys() -> KeyTree:
    tree = _declared(ConfigValues)
    features = [*FEATURES, *OLD_FEATURE_NAMES.values(), *" ".join(IGNORED_FEATURES.values()).split()]
    for key in (*LOOSE_KEYS, *REFUSED, *" ".join(IGNORED.values()).split(), *(f"features.{name}" for name in features)):
        node = tree
        for name in key.split("."):
            node = node.setdefault(name, {})
    tree["agents"]["*"] = tree | {name: {} for name in ROLE_KEYS}
    return tree


def role_keys() -> KeyTree:
    return known_keys()["agents"]["*"]


def find_unknown(table: object, tree: KeyTree, above: tuple[str, ...] = ()) -> Iterator[tuple[list[str], str]]:
    """The path of each unknown key, and a sentence about it."""
    if isinstance(table, list):
        for member in table:
            yield from find_unknown(member, tree, above)
    if not isinstance(table, dict):
        return
    for key, value in table.items():
        path = (*above, key)
        if not tree:
            if len(above) == 1 and key in _SAFETY_KEYS:
                yield list(path), f"unknown key `{'.'.join(path)}`; it belongs above the first table"
        elif key in tree:
            yield from find_unknown(value, tree[key], path)
        elif "*" in tree and isinstance(value, dict):
            yield from find_unknown(value, tree["*"], path)
        else:
            yield list(path), f"unknown key `{'.'.join(path)}`{_hint(key, tree)}"


def nearest(name: str, known: Collection[str]) -> str:
    """The end of a warning about an unknown name."""
    import difflib

    spellings = {candidate.lower(): candidate for candidate in known}
    closest = difflib.get_close_matches(name[:100].lower(), spellings, n=1, cutoff=0)
    return f"; the nearest known name is `{spellings[closest[0]]}`" if closest else ""


def _hint(key: str, siblings: KeyTree) -> str:
    top = known_keys()
    if key in top:
        return "; it belongs above the first table"
    if siblings.keys() >= top.keys() and (tables := [name for name in top if key in top[name]]):
        return f"; did you mean `{tables[0]}.{key}`?"
    return nearest(key, siblings.keys() - {"*"})


def _declared(annotation: Any) -> KeyTree:
    tree: KeyTree = {}
    if get_origin(annotation) is dict:
        members = _declared(get_args(annotation)[1])
        return {"*": members} if members else {}
    if is_typeddict(annotation):
        return {name: _declared(member) for name, member in annotation.__annotations__.items()}
    if isinstance(annotation, type) and issubclass(annotation, Table):
        fields = annotation.model_fields.items()
        tree = {key: _declared(field.annotation) for name, field in fields for key in spellings(name, field)}
    for member in get_args(annotation):
        tree |= _declared(member)
    return tree
