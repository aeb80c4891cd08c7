"""The ways in which a client has a thread loaded: by starting, resuming or forking it."""

import contextlib
import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

import anyio

from appserver.config.agents_md import base_instructions
from appserver.config.environments import LOCAL
from appserver.config.git_info import git_info
from appserver.config.layers import ConfigSource, expand, merged
from appserver.config.secrets import inline_secret
from appserver.config.thread_settings import chosen_environment, requested_cwd
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import OpenParams, ThreadForkParams, ThreadResumeParams, ThreadStartParams
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.rollout import Rollout
from appserver.store.store import Archived, NotStored
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker
from appserver.threads.family import Relations
from appserver.threads.manager import Manager, closed_on_failure, new_rollout
from appserver.threads.rename_archive_delete import free_snapshots, share_snapshots
from appserver.threads.setup import Setup, guards_in, set_up, set_up_stored, without_settings
from appserver.threads.state.state import ThreadState
from appserver.threads.thread import LoadedThread
from appserver.tools.builtin.dynamic import checked

# Takes the lock of a new thread's id, so that it is not unloaded before its maker is subscribed.
Claim = Callable[[str], Awaitable[None]]
_NEVER_IGNORED = ("provider", "permissions", "approval_policy", "reviewer", "restrictions")


async def start_thread(
    manager: Manager,
    asker: ConfigSource,
    params: ThreadStartParams,
    originator: str,
    claim: Claim,
    context: Iterable[Json] = (),
) -> LoadedThread:
    if params.durable and params.ephemeral:
        raise RpcError("a thread cannot be both `durable` and `ephemeral`")
    params = await _with_remote_cwd(asker, params)
    await claim(thread_id := new_id())

    def prepare() -> tuple[Setup, Header]:
        setup = set_up(asker, params, {})
        config, base, developer = setup.config, params.base_instructions, params.developer_instructions
        return setup, Header(
            id=thread_id,
            created_ms=now_ms(),
            session_id=thread_id,
            cwd=setup.settings.cwd,
            provider=setup.settings.provider,
            originator=originator,
            mode=params.history_mode,
            extended=params.persist_extended_history,
            source=asker.caller.origin,
            thread_source=params.thread_source,
            git=None if config.remote else git_info(config.folders[0]),
            base_instructions=base_instructions(config) if base is None else base,
            developer_instructions=config.values.developer_instructions if developer is None else developer,
            labels=params.labels or {},
            durable=params.durable,
            dynamic_tools=checked(params.dynamic_tools or []),
        )

    setup, header = await in_worker(prepare)
    stored_config = _config_records(header, {}, params)
    rollout = await new_rollout(manager.store, header, params.ephemeral)
    records = [*stored_config, *map(response_item, context)] or ([] if params.store_at_once else None)
    return await manager.load(rollout, setup, Relations(manager), params.session_start_source, records)


async def resume_thread(
    manager: Manager, asker: ConfigSource, thread_id: str, params: ThreadResumeParams
) -> tuple[LoadedThread, bool]:
    """The thread, and whether it was loaded for this request."""
    guards: Json = {}
    if thread := manager.loaded.get(thread_id):
        guards = guards_in(thread.state.hooks.declared)
        if not (thread.rollout.stored or params.replay):  # The reference refuses; `replay` is for a link that dropped.
            raise NotStored(thread_id)
        if await _rejoin(manager, thread, params):
            thread.state.one_shot &= asker.caller.one_shot
            return thread, False
        await thread.close(farewell=False)
    rollout = await manager.open(thread_id)
    async with closed_on_failure(manager, rollout):
        stored, records = _stored_settings(rollout), _amendments(rollout, params)
        guards = merged([rollout.fold.config, guards])
        setup = await in_worker(set_up_stored, asker, params, stored, rollout.header.role_limits, guards)
    to_commit = records if records or _overrides_anything(params) else None
    return await manager.load(rollout, setup, Relations(manager), "resume", to_commit), True


async def fork_thread(
    manager: Manager, asker: ConfigSource, source_id: str, params: ThreadForkParams, claim: Claim
) -> tuple[LoadedThread, Rollout]:
    """The fork, and its source. `claim` is called once the copy is fixed, and the source may change again."""
    from appserver.rollout.forks_reverts import Cut

    source = await manager.view(source_id, missing=NotStored(source_id))
    if not source.stored or source.archived:
        raise Archived(source_id) if source.archived else NotStored(source_id)
    if params.ephemeral and source.header.mode == "paginated" and not params.exclude_turns:
        raise RpcError("ephemeral paginated thread/fork requires `excludeTurns: true`")
    source.header.check_format()
    await manager.refresh_name(source)
    loaded = manager.loaded.get(source_id)
    inherited = vars(loaded.state.settings) if loaded else _stored_settings(source)
    guards = guards_in(loaded.state.hooks.declared) if loaded else {}
    setup = await in_worker(
        set_up if loaded else set_up_stored, asker, params, inherited, source.header.role_limits, guards
    )
    thread_id = new_id()
    header = replace(
        source.header,
        id=thread_id,
        created_ms=now_ms(),
        session_id=thread_id,
        cwd=setup.settings.cwd,
        source=asker.caller.origin,
        thread_source=params.thread_source,
        forked_from=source_id,
        parent_id=None,
        durable=False,
        git=source.fold.git,
        developer_instructions=source.fold.opening_instructions,
        history_base=None,
        ours=True,
    )
    if loaded:
        source.flush()
    lines = Cut(source, _turns_to_copy(source, params), params.last_turn_id).lines(header)
    await claim(thread_id)
    rollout = await new_rollout(manager.store, header, params.ephemeral, lines)
    try:
        async with closed_on_failure(manager, rollout):
            if (name := source.name or source.fold.name) and not params.ephemeral:
                await manager.store.rename(thread_id, name)
                rollout.name = name
            await share_snapshots(asker, source.header.id, rollout)
        return await manager.load(rollout, setup, Relations(manager), "fork", _amendments(rollout, params)), source
    except BaseException:
        with anyio.CancelScope(shield=True), contextlib.suppress(RpcError, OSError):
            await manager.store.delete(thread_id)  # The client is told that there is no fork.
            await free_snapshots(asker, thread_id)
        raise


async def _with_remote_cwd(asker: ConfigSource, params: ThreadStartParams) -> ThreadStartParams:
    """On another machine, a `cwd` that is left out or relative goes by the executor's own folder."""
    cwd = requested_cwd(params) or "."
    if os.path.isabs(cwd) or (remote := chosen_environment(asker, params, {})["environment"]) in (None, LOCAL):
        return params
    from appserver.environment.remote.remote import visiting

    try:
        async with visiting(asker, remote) as environment:
            _, greeting = await environment.link.reach()
    except OSError as error:
        raise RpcError(str(error)) from None
    return params.model_copy(update={"cwd": os.path.join(greeting.cwd or "/", cwd)})


async def _rejoin(manager: Manager, thread: LoadedThread, params: ThreadResumeParams) -> bool:
    """Apply a resume to a thread that is loaded. False if it has to be loaded afresh instead."""
    state = thread.state
    await manager.refresh_name(thread.rollout)
    records = _amendments(thread.rollout, params)
    if _overrides_anything(params):
        # This comes first, so that overrides that are refused do not unload it.
        limits = thread.rollout.header.role_limits
        in_force = None if manager.is_abandoned(thread) and thread.rollout.stored else state.config.overrides
        setup = await in_worker(set_up, state.config.source, params, vars(state.settings), limits, in_force)
        if manager.is_abandoned(thread) and thread.rollout.stored:  # Asked again, as that may have changed meanwhile.
            return False
        if _must_apply(params, setup, thread):
            if thread.turn and setup.settings.provider != state.settings.provider:
                raise RpcError(f"thread {thread.id} is running a turn, so its `modelProvider` cannot change")
            # Without a `config` of its own, the request leaves in force the one that the thread was opened with.
            kept = setup._replace(config=state.config, hooks=state.hooks.declared)
            await thread.change_setup(setup if params.config else kept, *records)
            await _pass_down(manager, thread, params.config)
            return True
    if records:
        await thread.commit(*records)
    return True


async def _pass_down(manager: Manager, parent: LoadedThread, config: Json | None) -> None:
    """Give the open sub-agents their parent's new `config`, and take from them whatever else it has lost."""
    from appserver.threads.subagent_config import within_parent

    params = OpenParams(config=without_settings(expand((config or {}).items())))

    def narrowed(state: ThreadState) -> Setup:
        config = state.config
        setup = set_up(config.source, params, vars(state.settings), config.role_limits, config.overrides)
        return setup._replace(settings=within_parent(setup.config, setup.settings, parent.state.settings))

    reached = set()
    while child := next((child for child in manager.below(parent.id) if child not in reached), None):
        reached.add(child)
        async with child.lock:
            try:
                if not child.state.closing:
                    await child.change_setup(await in_worker(narrowed, child.state))
            except RpcError as error:  # It must not go on as it was. Reopened, it takes its parent's config.
                parent.state.warn(f"The sub-agent {child.id} is closed, as it could not be restricted: {error.message}")
                await manager.close_with_sub_agents(child)


def _must_apply(params: OpenParams, setup: Setup, thread: LoadedThread) -> bool:
    """Whoever joins a thread that is in use takes it as it is, unless that would drop a restriction or a provider."""
    own, asked = thread.state.settings, setup.settings
    other_config = params.config and setup.config.values != thread.config.values  # Any key may be a restriction.
    return bool(other_config) or any(getattr(own, name) != getattr(asked, name) for name in _NEVER_IGNORED)


def _stored_settings(rollout: Rollout) -> Json:
    # Our threads store the id of any other machine. Those of the reference do not, and so go by the default.
    began_here: Json = {"environment": None} if rollout.header.ours else {}
    return {"cwd": rollout.header.cwd} | began_here | rollout.fold.settings


def _overrides_anything(params: OpenParams) -> bool:
    return any(getattr(params, name) is not None for name in OpenParams.model_fields)


def _amendments(rollout: Rollout, params: ThreadResumeParams | ThreadForkParams) -> list[Record]:
    """What the request changes of what the header fixed.

    New developer instructions never replace the opening ones, which may hold a host's seeded history.
    """
    changes = {}
    developer = params.developer_instructions
    if params.base_instructions not in (None, rollout.fold.base_instructions):
        changes["base"] = params.base_instructions
    current = rollout.fold.later_instructions or rollout.fold.opening_instructions or ""
    if developer and not current.startswith(developer):
        changes["developer"] = developer
    records = [Record("appserver_instructions", changes)] if changes else []
    records += _config_records(rollout.header, rollout.fold.config, params)
    if params.persist_extended_history and not rollout.fold.extended:
        records.append(Record("appserver_extended", {}))
    return records


def _config_records(header: Header, stored: Json, params: OpenParams) -> list[Record]:
    """A durable thread keeps all of its `config`, so that any server can go on with it."""
    if not (header.durable and params.config):
        return []
    given = expand(params.config.items())
    if key := inline_secret(given):
        raise RpcError(
            f"`{key}` in `config` looks like a secret, and a durable thread's config is stored. Name a variable that "
            "holds it instead, as `env_key`, `env_http_headers`, `env_vars` and `bearer_token_env_var` do."
        )
    config = merged([stored, given])
    return [Record("appserver_config", {"config": config})] if config != stored else []


def _turns_to_copy(source: Rollout, params: ThreadForkParams) -> int:
    history = source.fold.history
    last = params.last_turn_id
    before = params.before_turn_id
    if last and before:
        raise RpcError("`beforeTurnId` cannot be combined with `lastTurnId`")
    if not (last or before):
        return len(history.turns)
    if (position := history.position(last or before)) is None:
        legacy = f"{'lastTurnId' if last else 'beforeTurnId'} '{last or before}' was not found in the source thread"
        raise RpcError(legacy if source.header.mode == "legacy" else f"turn not found: {last or before}")
    if last and last == source.running:
        raise RpcError(f"lastTurnId '{last}' identifies an in-progress turn")
    return position + bool(last)
