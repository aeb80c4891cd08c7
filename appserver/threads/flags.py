"""A server that was launched with a narrow sandbox does not hand a stored thread its wider one back."""

from dataclasses import replace

from appserver.config.layers import Config
from appserver.config.permission_profiles import configured
from appserver.config.permissions import Permissions, with_table
from appserver.config.settings import KEYS, Settings
from appserver.protocol.threads import OpenParams
from appserver.support.jsons import Json
from appserver.tools.sandbox.narrowing import within


def within_flags(settings: Settings, config: Config, flags: Json, params: OpenParams) -> Settings:
    """The flags only ever take away, and whatever the request chooses beats them."""
    limit = settings
    if not (params.sandbox or params.permissions or (params.config or {}).keys() & KEYS["permissions"]):
        limit = replace(limit, permissions=_flagged(settings, config, flags))
    if "approval_policy" in flags and not params.approval_policy and (policy := config.values.approval_policy):
        limit = replace(limit, approval_policy="on-request" if policy == "on-failure" else policy)
    if "approvals_reviewer" in flags and not params.approvals_reviewer:
        limit = replace(limit, reviewer=config.values.approvals_reviewer)
    return within(settings, limit)


def _flagged(settings: Settings, config: Config, flags: Json) -> Permissions:
    own = settings.permissions
    if flags.keys() & KEYS["permissions"]:
        asked = configured(config, settings.cwd, own.workspace_roots)
        # The mode that it is in already says nothing against its writable roots or its network.
        if asked.profile or asked.policy["type"] != own.policy["type"]:
            return asked
    return with_table(own, config, flags.get("sandbox_workspace_write") or {})
