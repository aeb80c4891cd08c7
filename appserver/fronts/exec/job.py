"""What one run of `exec` is to do, and the requests that do it."""

from dataclasses import dataclass, field
from typing import Literal

from appserver.client.connection.link import Link
from appserver.config.layers import Config
from appserver.config.thread_settings import Settings, opening_settings
from appserver.fronts.last_thread import latest_thread
from appserver.protocol.threads import OpenParams
from appserver.support.jsons import Json

MODES = {"readOnly": "read-only", "workspaceWrite": "workspace-write", "dangerFullAccess": "danger-full-access"}


@dataclass(frozen=True)
class Job:
    """A thread to open, and at most one turn to run on it."""

    config: Config  # As loaded for the folder to work in.
    action: Literal["start", "resume", "fork"] = "start"
    thread_id: str | None = None  # To resume or fork. With none, the newest thread is resumed.
    any_folder: bool = False  # Whether that newest thread may be another folder's.
    added_roots: list[str] = field(default_factory=list)  # Folders to write in, besides the one to work in.
    prompt: str | None = None
    images: list[str] = field(default_factory=list)
    output_schema: Json | None = None
    review_target: Json | None = None
    auto_review: bool = False
    ephemeral: bool = False
    thread_source: str | None = None


async def open_thread(link: Link, job: Job) -> Json:
    """Returns the response of the request that opened it."""
    params = _settings(job)
    new = {"ephemeral": job.ephemeral, "threadSource": job.thread_source}
    thread_id = job.thread_id
    if not thread_id and job.action == "resume":
        thread_id = await latest_thread(link.request, None if job.any_folder else str(job.config.cwd))
    if not thread_id:
        return dict(await link.request("thread/start", params | new))
    params = _as_configured(job.config) | params | {"threadId": thread_id, "excludeTurns": True}
    if job.action == "fork" or job.ephemeral:  # A resumed thread would store the turn.
        return dict(await link.request("thread/fork", params | new))
    return dict(await link.request("thread/resume", params))


def turn_request(job: Job) -> tuple[str, Json] | None:
    """The method and params that start the job's turn, if it has one."""
    if job.review_target:
        return "review/start", {"target": job.review_target}
    if job.prompt is None:
        return None
    parts = [*({"type": "localImage", "path": path} for path in job.images), {"type": "text", "text": job.prompt}]
    params: Json = {"input": parts, "outputSchema": job.output_schema}
    if job.action != "start":  # Only here can a stored effort or plan mode be unset.
        fresh = _fresh_settings(job.config)
        params |= {"collaborationMode": fresh.collaboration_mode, "summary": fresh.summary}
    return "turn/start", params


def _settings(job: Job) -> Json:
    config, cwd = job.config, str(job.config.cwd)
    params: Json = {"cwd": cwd, "runtimeWorkspaceRoots": [cwd, *job.added_roots], "approvalPolicy": "never"}
    if job.auto_review:
        params |= {"approvalPolicy": "on-request", "approvalsReviewer": "auto_review"}
    chosen = any(
        key in layer.table for layer in config.active_layers for key in ("sandbox_mode", "default_permissions")
    )
    if config.trust == "untrusted" and not chosen:  # Its default lets commands write only because each is approved.
        params["sandbox"] = "read-only"
    return params


def _as_configured(config: Config) -> Json:
    """What a new thread would get, as params, which beat what a stored thread has."""
    fresh = _fresh_settings(config)
    profile, policy = fresh.permissions.profile, fresh.permissions.policy
    return {
        "model": fresh.model,
        "modelProvider": fresh.provider,
        "serviceTier": fresh.service_tier,
        "personality": fresh.personality,
        "approvalsReviewer": fresh.reviewer,
        **({"permissions": profile["id"]} if profile else {"sandbox": MODES[policy["type"]]}),
    }


def _fresh_settings(config: Config) -> Settings:
    return opening_settings(config, OpenParams.parse({"approvalPolicy": "never"}), {})
