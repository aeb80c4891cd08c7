"""A thread, and all that a host can do with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from appserver.client.open_threads import OpenThread, OpenThreads
from appserver.client.options import to_params
from appserver.client.pages import newest_turns
from appserver.client.results import OutputT, TurnFailed, TurnResult, failed, joined, result_of
from appserver.client.turn_follower import EventHandler, Follower
from appserver.client.usage import RunLimits
from appserver.protocol.errors import METHOD_NOT_FOUND, RpcError
from appserver.support.jsons import Json

Changes = dict[str, Literal["add", "update", "delete"]]

if TYPE_CHECKING:
    from appserver.client.structured_output import OutputType

REPAIR = "Your answer does not fit the schema: {faults}\nReply with the corrected JSON alone, and do no further work."
KEPT_FOR_REPAIR = ("threadId", "outputSchema", "serviceTierForTurn", "environments", "rootTurnId", "parentTurnId")


@dataclass(frozen=True, slots=True)
class FilesDiff:
    """`text` is a unified diff, which lacks its last files if `truncated`. `left_out` changed, but has no snapshot."""

    text: str
    files: Changes
    left_out: list[str]
    truncated: bool
    folders: Changes = field(default_factory=dict)  # Empty ones, and those whose permissions changed.
    moves: dict[str, str] = field(default_factory=dict)  # From and to, where snapshots do not cover both.

    @classmethod
    def of(cls, result: Json) -> "FilesDiff":
        return cls(result["diff"], _changes(result), result["leftOut"], result["truncated"], *_others(result))


@dataclass(frozen=True, slots=True)
class FilesRestored:
    """What an undo or a redo did to the files. Unless it was `applied`, nothing changed, and `files` is what would."""

    applied: bool
    files: Changes
    conflicts: list[str]
    left_out: list[str]
    folders: Changes = field(default_factory=dict)
    moves: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, result: Json) -> "FilesRestored":
        return cls(result["applied"], _changes(result), result["conflicts"], result["leftOut"], *_others(result))


def _changes(result: Json, key: str = "files") -> Changes:
    return {each["path"]: each["kind"] for each in result.get(key, ())}


def _others(result: Json) -> tuple[Changes, dict[str, str]]:
    return _changes(result, "folders"), {move["source"]: move["target"] for move in result.get("moves", ())}


@dataclass(frozen=True)
class Thread:
    """A conversation with the agent. Made by `Client.start`, `resume`, `resume_or_start` or `read`."""

    id: str
    instructions: str
    resumed: bool
    resume_error: RpcError | None
    _threads: OpenThreads = field(repr=False)
    _shared: OpenThread = field(repr=False, compare=False)

    @property
    def durable(self) -> bool:
        return self._shared.durable

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._shared.labels)

    async def run(
        self,
        prompt: str | Sequence[Json],
        *,
        output: type[OutputT] | None = None,
        max_requests: int | None = None,
        max_tokens: int | None = None,
        on_event: EventHandler | None = None,
        **params: Any,
    ) -> TurnResult[OutputT]:
        """Run one turn, after any other `run` on this thread. `params` are further fields of `turn/start`.

        Raises TurnFailed if it fails. If this call is cancelled, or `on_event` raises, the turn is interrupted.
        With a `client_user_message_id` that the thread has had before, it gives that turn's result and runs nothing.
        """
        params, limits, wanted = self._turn_params(
            to_params(params, "turn/start"), prompt, output, max_requests, max_tokens
        )
        async with self._threads.holding(self._shared):
            result = await Follower(self._threads, self._shared, on_event).prompt(params, limits)
            if wanted and result.status == "completed":
                result = await self._typed(result, wanted, params, limits, on_event)
        return _unless_failed(result)

    async def submit(
        self,
        prompt: str | Sequence[Json],
        *,
        output: type[Any] | None = None,
        max_requests: int | None = None,
        max_tokens: int | None = None,
        **params: Any,
    ) -> str:
        """Like `run`, but it returns the turn's id as soon as the prompt is stored. A running turn is steered."""
        if not self._threads.ours:
            raise RpcError("only appserver stores a prompt before it answers, as `submit` needs", METHOD_NOT_FOUND)
        params, limits, _ = self._turn_params(to_params(params, "turn/start"), prompt, output, max_requests, max_tokens)
        async with self._threads.holding(self._shared):
            return await Follower(self._threads, self._shared, None).submit(params, limits)

    async def wait(
        self, turn_id: str | None = None, *, output: type[OutputT] | None = None, on_event: EventHandler | None = None
    ) -> TurnResult[OutputT]:
        """The result of that turn, or else of the newest, whoever started it. To cancel this does not interrupt it."""
        wanted = None if output is None else _output_type(output)
        result = await Follower(self._threads, self._shared, on_event).watch(turn_id)
        if wanted and result.status == "completed":
            try:
                result = replace(result, output=wanted.parse(result.text))
            except ValueError as error:
                result = failed(result, f"The answer does not fit the schema: {error}")
        return _unless_failed(result)

    async def steer(self, prompt: str | Sequence[Json], **params: Any) -> None:
        """Add to the running turn. Raises RpcError if there is none."""
        params = to_params(params, "turn/steer") | {"input": _parts(prompt)}
        await self._ask("turn/steer", **{"expectedTurnId": await self._running_turn()} | params)

    async def interrupt(self) -> None:
        """Stop the running turn, if there is one. Its `run` returns with the status `interrupted`."""
        await self._ask("turn/interrupt", turnId="")

    async def compact(self) -> TurnResult:
        """Shorten the model's context, in a turn of its own after any `run`. The history stays whole."""
        async with self._threads.holding(self._shared):
            return _unless_failed(await Follower(self._threads, self._shared, None).start("thread/compact/start", {}))

    async def turns(self) -> list[TurnResult]:
        """Every turn that has ended, oldest first."""
        stored = [turn async for turn in newest_turns(self._threads.link.request, self.id)]
        return [result_of(turn, turn["items"]) for turn in reversed(stored) if turn["status"] != "inProgress"]

    async def fork(self, **params: Any) -> "Thread":
        """A new thread with this one's history and tools. `params` are fields of `thread/fork`."""
        fork = await self._threads.fork(self._shared, to_params(params, "thread/fork"))
        return Thread(fork.id, self.instructions, False, None, self._threads, fork)

    async def diff(self, turn_id: str | None = None) -> FilesDiff:
        """What that turn did to the files, or else all of the thread's turns."""
        return FilesDiff.of(await self._files("diff", turnId=turn_id))

    async def undo(
        self, turn_id: str | None = None, *, force: bool = False, skip_conflicts: bool = False, dry_run: bool = False
    ) -> FilesRestored:
        """Put the files back as they were before that turn, or else before the last turn that changed any.

        If other changes conflict with that, nothing is applied, unless `force` overwrites them or `skip_conflicts`
        leaves those files out. The history stays whole.
        """
        turn = {"beforeTurnId": turn_id} if turn_id else {"lastTurn": True}
        result = await self._files("restore", **turn, force=force, skipConflicts=skip_conflicts, dryRun=dry_run)
        return FilesRestored.of(result)

    async def redo(self, *, force: bool = False) -> FilesRestored:
        """Take back the last `undo`. What `force` overwrites comes back with the next `undo`."""
        return FilesRestored.of(await self._files("redo", force=force))

    async def rename(self, name: str) -> None:
        await self._ask("thread/name/set", name=name)

    async def close(self) -> None:
        """Interrupt any `run`, and let go of the thread, so that the server can unload it. It can be resumed."""
        self._shared.subscribed = False  # Runs that wait for their turn raise.
        if self._shared.starting:
            await self.interrupt()
        await self._let_go()

    async def archive(self) -> None:
        """Close the thread, and leave it out of lists until `Client.unarchive`."""
        await self._end("thread/archive")

    async def delete(self) -> None:
        """Close the thread, and remove it for good."""
        await self._end("thread/delete")

    def _turn_params(
        self,
        params: Json,
        prompt: str | Sequence[Json],
        output: type[Any] | None,
        max_requests: int | None,
        max_tokens: int | None,
    ) -> "tuple[Json, RunLimits, OutputType[Any] | None]":
        params = params | {"threadId": self.id, "input": _parts(prompt)}
        limits = RunLimits.of(max_requests, max_tokens, params.pop("limits", None))
        if output is None:
            return params, limits, None
        if params.get("outputSchema"):
            raise TypeError("give `output` or `output_schema`, not both")
        wanted = _output_type(output)
        return params | {"outputSchema": wanted.schema}, limits, wanted

    async def _ask(self, method: str, **params: Any) -> Any:
        return await self._threads.link.request(method, params | {"threadId": self.id})

    async def _end(self, method: str) -> None:
        """If the server refuses, the thread stays open."""
        if self._shared.starting:
            await self.interrupt()
        await self._ask(method)
        self._shared.subscribed = False
        await self._let_go()

    async def _let_go(self) -> None:
        """Wait for any `run` to end, unless that is the caller. Whoever holds the thread last unsubscribes."""
        if not self._shared.called_from_within:
            async with self._threads.holding(self._shared):
                pass

    async def _files(self, action: str, **params: Any) -> Any:
        if not self._threads.ours:
            raise RpcError("only appserver keeps the snapshots that diff, undo and redo need", METHOD_NOT_FOUND)
        return await self._ask(f"thread/files/{action}", **params)

    async def _typed(
        self,
        first: TurnResult,
        wanted: "OutputType[Any]",
        params: Json,
        limits: RunLimits,
        on_event: EventHandler | None,
    ) -> TurnResult:
        """The result with its `output`. An answer that does not fit is sent back once, within the same limits."""
        try:
            return replace(first, output=wanted.parse(first.text))
        except ValueError as error:
            faults = str(error)
        if reached := limits.reached(first.usage):
            return failed(first, f"{reached} Its answer does not fit the schema: {faults}", "sessionBudgetExceeded")
        again = {name: params[name] for name in KEPT_FOR_REPAIR if name in params}
        again["input"] = _parts(REPAIR.format(faults=faults))
        if key := params.get("clientUserMessageId"):
            again["clientUserMessageId"] = f"{key}:repair"  # So that a repeated run repeats neither turn.
        repair = await Follower(self._threads, self._shared, on_event).prompt(again, limits.after(first.usage))
        result = joined(first, repair)
        try:
            return replace(result, output=wanted.parse(result.text)) if result.status == "completed" else result
        except ValueError as error:
            return failed(result, f"The answer does not fit the schema, even after a repair: {error}")

    async def _running_turn(self) -> str:
        if self._shared.starting and (named := (await self._shared.starting.result()).get("turn")):
            return str(named["id"])
        newest = await anext(newest_turns(self._threads.link.request, self.id, "notLoaded"), None)
        if not newest or newest["status"] != "inProgress":
            raise RpcError("no active turn to steer")
        return str(newest["id"])


def _output_type(output: type[OutputT]) -> "OutputType[OutputT]":
    from appserver.client.structured_output import OutputType  # It imports pydantic.

    return OutputType(output)


def _parts(prompt: str | Sequence[Json]) -> list[Json]:
    return [{"type": "text", "text": prompt}] if isinstance(prompt, str) else list(prompt)


def _unless_failed(result: TurnResult[OutputT]) -> TurnResult[OutputT]:
    if result.status == "failed":
        raise TurnFailed(result)
    return result
