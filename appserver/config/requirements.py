"""`/etc/codex/requirements.toml`: an administrator's limits, which no config or request can lift."""

import base64
import getpass
import plistlib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal
from xml.parsers.expat import ExpatError

from pydantic import AliasChoices, Field, ValidationError

from appserver.config.schema.keys_and_defaults import ConfigValues, WebSearchMode
from appserver.config.schema.table import Table
from appserver.config.toml_tables import ConfigError, Layer, place, validate
from appserver.protocol.base import explain
from appserver.protocol.errors import RpcError
from appserver.protocol.policies import ApprovalPolicy, ApprovalsReviewer, SandboxMode
from appserver.support.jsons import Json, without_nulls

# Each reason, and the keys that it covers. A key that is neither here nor in `Requirements` is refused.
IGNORED_REQUIREMENTS = {
    "It limits something that the agent does not have here": """
        allow_appshots allow_browser_and_computer_use allow_remote_control allowed_chatgpt_workspaces apps browser_use
        computer_use in_app_browser marketplaces plugins windows
    """,
    "It concerns the reference's own files, updates or telemetry": """
        chatgpt_base_url check_for_update_on_startup feedback log_dir model_catalog_json otel sqlite_home
        unsafe_enforce_sqlite_journal_mode
    """,
    "It only suggests a model for a client's new threads": "models",
}

_MODES = {
    "readOnly": ("read-only", ":read-only"),
    "workspaceWrite": ("workspace-write", ":workspace"),
    "dangerFullAccess": ("danger-full-access", ":danger-full-access"),
    "externalSandbox": ("external-sandbox", ":danger-full-access"),
}


class Requirements(Table):
    """The requirements that we enforce."""

    allowed_approval_policies: list[ApprovalPolicy | Literal["on-failure"]] | None = Field(default=None, min_length=1)
    allowed_approvals_reviewers: list[ApprovalsReviewer] | None = Field(default=None, min_length=1)
    allowed_sandbox_modes: list[SandboxMode | Literal["external-sandbox"]] | None = Field(default=None, min_length=1)
    allowed_permission_profiles: dict[str, bool] | None = None
    default_permissions: str | None = None
    allowed_web_search_modes: list[WebSearchMode] | None = None
    allowed_login_methods: list[str] | None = None
    cli_auth_credentials_store: str | None = None
    allow_login_shell: bool | None = None
    allow_managed_hooks_only: bool | None = None
    allow_local: bool = True
    allowed_model_providers: list[str] | None = None
    model_provider: str | None = None
    features: dict[str, bool] = Field(default={}, validation_alias=AliasChoices("features", "feature_requirements"))
    hooks: dict[str, Any] = {}
    mcp_servers: dict[str, dict[str, Any]] | None = None
    guardian_policy_config: str | None = None
    guardian_extra_policy: str | None = None

    @classmethod
    def unenforced(cls, table: Json) -> list[str]:
        known = {*cls.model_fields, "feature_requirements", *" ".join(IGNORED_REQUIREMENTS.values()).split()}
        return [key for key in table if key not in known]

    @property
    def approval_policies(self) -> list[ApprovalPolicy]:
        return ["on-request" if policy == "on-failure" else policy for policy in self.allowed_approval_policies or ()]

    def allows_provider(self, name: str) -> bool:
        listed = self.allowed_model_providers
        return self.model_provider in (None, name) and (listed is None or name in listed)

    def allows_profile(self, name: str) -> bool:
        if self.allowed_permission_profiles is not None and not self.allowed_permission_profiles.get(name):
            return False
        modes = [mode for mode, profile in _MODES.values() if profile == name]
        return not modes or not self.allowed_sandbox_modes or modes[0] in self.allowed_sandbox_modes

    def pins(self, values: ConfigValues, trust: str | None) -> Json:
        """The config keys that must be set, over all others, to bring these values within the limits."""
        pinned: Json = {
            "allow_login_shell": self.allow_login_shell,
            "cli_auth_credentials_store": self.cli_auth_credentials_store,
            "model_provider": self.model_provider,
            "features": self.features or None,
            "hooks": self.hooks or None,
            "mcp_servers": {name: {"enabled": False} for name in self._unlisted_servers(values)} or None,
        }
        if review := without_nulls({"policy": self.guardian_policy_config, "extra_policy": self.guardian_extra_policy}):
            pinned["auto_review"] = review
        if self.allowed_login_methods is not None and "api" not in self.allowed_login_methods:
            pinned["forced_login_method"] = "chatgpt"
        if self.allowed_approvals_reviewers and not self._allows_reviewer(values.approvals_reviewer):
            pinned["approvals_reviewer"] = self.allowed_approvals_reviewers[0]
        if (modes := self.allowed_web_search_modes) is not None and values.web_search not in (*modes, "disabled"):
            pinned["web_search"] = "cached" if "cached" in modes and values.model_provider == "openai" else "disabled"
        return without_nulls(pinned) | self._sandbox_pins(values, trust)

    def check(self, policy: ApprovalPolicy, reviewer: str, provider: str) -> None:
        """Refuses a thread's settings that break a limit."""
        if not self.allow_local:
            raise RpcError("this machine's managed requirements allow no local threads (`allow_local = false`)")
        if self.approval_policies and policy not in self.approval_policies:
            raise _forbidden("the approval policy", policy, self.approval_policies)
        if not self._allows_reviewer(reviewer):
            raise _forbidden("the reviewer", reviewer, self.allowed_approvals_reviewers)
        if not self.allows_provider(provider):
            allowed = [self.model_provider] if self.model_provider else self.allowed_model_providers or []
            raise _forbidden("the provider", provider, list(filter(self.allows_provider, allowed)))

    def check_sandbox(self, policy_type: str, profile: str | None) -> None:
        """Refuses a sandbox that breaks a limit. One without a profile counts as the built-in profile like it."""
        mode, built_in = _MODES[policy_type]
        if self.allowed_sandbox_modes and mode not in self.allowed_sandbox_modes:
            raise _forbidden("the sandbox", mode, self.allowed_sandbox_modes)
        if not self.allows_profile(profile or built_in):
            raise _forbidden("the permission profile", profile or built_in, self._profiles)

    @property
    def _profiles(self) -> list[str]:
        return [name for name, allowed in (self.allowed_permission_profiles or {}).items() if allowed]

    def _allows_reviewer(self, reviewer: str) -> bool:
        """`auto_review` has two spellings."""
        allowed = self.allowed_approvals_reviewers
        return not allowed or (reviewer == "user") in [name == "user" for name in allowed]

    def _sandbox_pins(self, values: ConfigValues, trust: str | None) -> Json:
        if self.allowed_permission_profiles is not None:
            chosen = values.default_permissions or dict(_MODES.values()).get(values.sandbox_mode or "")
            usual = self.default_permissions or next(iter(self._profiles), ":read-only")
            return {"default_permissions": chosen if chosen in self._profiles else usual}
        if values.default_permissions and not self.allows_profile(values.default_permissions):
            return {"sandbox_mode": "read-only"}
        wanted = values.sandbox_mode or ("workspace-write" if trust else "read-only")
        if values.default_permissions or not self.allowed_sandbox_modes or wanted in self.allowed_sandbox_modes:
            return {}
        may_write = wanted == "danger-full-access" and "workspace-write" in self.allowed_sandbox_modes
        return {"sandbox_mode": "workspace-write" if may_write else "read-only"}

    def _unlisted_servers(self, values: ConfigValues) -> list[str]:
        """Both the name and the command or URL must be listed. An identity in any other form matches nothing."""
        if self.mcp_servers is None:
            return []
        return [
            name
            for name, server in values.mcp_servers.items()
            if self.mcp_servers.get(name, {}).get("identity")
            != without_nulls({"command": server.command, "url": server.url})
        ]


def implied_by(managed: Json) -> Json:
    """As in the reference, the sandbox and approvals of `managed_config.toml` are limits as well as defaults."""
    implied: Json = {}
    if "approval_policy" in managed:
        implied["allowed_approval_policies"] = [managed["approval_policy"]]
    if "approvals_reviewer" in managed:
        implied["allowed_approvals_reviewers"] = [managed["approvals_reviewer"], "user"]
    if "sandbox_mode" in managed:
        implied["allowed_sandbox_modes"] = ["read-only", managed["sandbox_mode"]]
    return implied


def _forbidden(what: str, value: object, allowed: object) -> RpcError:
    return RpcError(f"{what} `{value}` is not allowed by this machine's managed requirements; allowed: {allowed}")


def from_device_profile(of_machine: Path, preference: str) -> Iterator[Json]:
    """What macOS device management sets for the whole machine, and then for this account."""
    for path in (of_machine, of_machine.parent / getpass.getuser() / of_machine.name):
        try:
            encoded = plistlib.loads(path.read_bytes()).get(preference, "")
            yield tomllib.loads(base64.b64decode(encoded).decode("utf-8-sig"))
        except FileNotFoundError:
            continue
        except (OSError, ValueError, TypeError, AttributeError, ExpatError) as error:
            raise ConfigError(f"{path}: `{preference}`: {error}") from None


def read_requirements(required: Layer, managed: Layer) -> Requirements:
    """From `requirements.toml` and `managed_config.toml`. One that we cannot enforce is an error."""
    table = implied_by(managed.table) | required.table
    if keys := Requirements.unenforced(table):
        raise ConfigError(f"{place(required, keys[:1])}: appserver cannot enforce `{keys[0]}`; ask your administrator")
    try:
        return Requirements.model_validate(table)
    except ValidationError as error:
        raise ConfigError(f"{required.path}: {explain(error, table)}") from None


def within_requirements(
    requirements: Requirements, layers: list[Layer], before: ConfigValues, trust: str | None, warnings: list[str]
) -> ConfigValues:
    """The values of `layers`, whose last holds the requirements' pins. Warns of each value that had to give way."""
    values = validate(layers)
    policy = values.approval_policy or ("untrusted" if trust == "untrusted" else "on-request")
    if (allowed := requirements.approval_policies) and policy not in allowed:
        # This is not a pin, because a config cannot say "untrusted".
        values = values.model_copy(update={"approval_policy": allowed[0]})
    for key in sorted(before.model_fields_set - {"features", "hooks"}):  # Those two only gain members.
        if getattr(before, key) != getattr(values, key):
            warnings.append(f"`{key}` is overruled by this machine's managed requirements")
    return values
