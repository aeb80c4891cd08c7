"""Another machine, as an `Environment`. Our executor takes each call whole. The reference's takes it in pieces."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import anyio

from appserver.config.layers import ConfigSource
from appserver.config.permissions import Permissions, carried_over, from_mode
from appserver.config.protected_paths import CREDENTIALS
from appserver.environment import wire
from appserver.environment.environment import Confinement, Edit, FileFacts, Place, Process, ShellSnapshot, StreamName
from appserver.environment.path_access import Rules
from appserver.environment.remote import plain_files
from appserver.environment.remote.connection import Dropped, Malformed, Refusal
from appserver.environment.remote.link import Greeting, Link
from appserver.environment.remote.process import RemoteProcess
from appserver.support.jsons import Json
from appserver.support.text import legible

if TYPE_CHECKING:
    from appserver.snapshots.service import Snapshots

PROBE_SECONDS = 30
KEEP_OUTPUT_SECONDS = 20
MAX_PROBED = 1 << 20  # Bytes of output.
MAX_VARIABLES = 10_000
MAX_REMEMBERED = 1000  # Paths that were read, and may yet be edited.
_ALL_VARIABLES = {"inherit": "all", "ignoreDefaultExcludes": True, "exclude": [], "set": {}, "includeOnly": []}


class _Learnt:
    """What has been found out in one session, so that a command need not ask again."""

    def __init__(self, greeting: Greeting) -> None:
        self.session = greeting.session
        self.variables = greeting.ours.variables if greeting.ours else None
        self.credentials: list[str] | None = None  # Those that are there.
        self.rules: dict[str, Rules] = {}  # Of each sandbox that works.
        self.shell_snapshots: dict[str, ShellSnapshot] = {}


class RemoteEnvironment:
    """Each thread has its own, and with it a session on the executor."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._loop = asyncio.get_running_loop()
        self._learnt: _Learnt | None = None
        self._warned: set[str] = set()
        self._sandboxes: dict[str, Json] = {}  # For `plain_files.write`: that under which each path was allowed.

    @property
    def shell(self) -> str:
        return self.link.greeting.shell if self.link.greeting else "/bin/sh"

    @property
    def patch_program(self) -> tuple[str, str] | None:
        """The reference's executor has its own on its `PATH`."""
        return self._ours.patch_program if self._ours else None

    def system_shell(self, name: str) -> str | None:
        return self._ours.shells.get(name) if self._ours else None

    def snapshots(self) -> "Snapshots":
        from appserver.environment.remote.snapshots import RemoteSnapshots

        return RemoteSnapshots(self.link, self._loop)

    async def variables(self) -> Mapping[str, str]:
        _, learnt = await self._reach()
        if learnt.variables is None:
            _, _, output = await self._probe(["/usr/bin/env", "-0"], envPolicy=_ALL_VARIABLES)
            entries = (entry.partition("=") for entry in os.fsdecode(output).split("\0"))
            learnt.variables = {name: value for name, equals, value in entries if equals}
        return _bounded(learnt.variables)

    async def reserve(self, call_id: str) -> Json | None:
        with contextlib.suppress(OSError):  # The command then fails to start, and says why.
            await self.link.reach()
        if not (self.link.outlives_us and self.link.session):
            return None
        return {"environment": self.link.environment_id, "session": self.link.session, "process": _process_id(call_id)}

    @contextlib.asynccontextmanager
    async def start(
        self,
        argv: Sequence[str],
        cwd: str,
        variables: dict[str, str],
        confinement: Confinement | None = None,
        **options: Any,
    ) -> AsyncIterator[Process]:
        reserved, terminal = options.get("reserved"), options.get("terminal")
        stdin, merge = options.get("stdin", False), options.get("merge", False)
        greeting, _ = await self._reach()
        if confinement and not (confinement[0].sandboxed or confinement[0].hides):
            confinement = None
        if confinement:
            confinement = await self._as_meant_there(confinement[0]), confinement[1]
        if stdin and not greeting.ours:
            raise OSError("this executor cannot close a command's input")
        process_id = reserved["process"] if reserved else _process_id(variables.get("CODEX_TOOL_CALL_ID", ""))
        async with RemoteProcess(self.link, process_id, greeting.session, merge) as process:
            if greeting.ours:
                arguments = process_id, argv, cwd, variables, confinement, stdin, merge, terminal
                await process.start(wire.OURS + "start", wire.pack(arguments))
            else:
                sandbox = confinement and wire.to_sandbox(confinement)
                params = _plain_start(process_id, argv, cwd, variables) | {"tty": bool(terminal), "sandbox": sandbox}
                started = await process.start("process/start", params)
                if sandbox and started is not None and not _is_sandboxed(started):
                    raise OSError("the executor did not put it in a sandbox, so it was killed")
            yield process

    def adopt(self, reserved: Json) -> contextlib.AbstractAsyncContextManager[Process]:
        return RemoteProcess(self.link, reserved["process"], reserved["session"])

    async def sandbox_problem(self, permissions: Permissions, cwd: str, warn: Callable[[str], None]) -> str | None:
        """Raises OSError if the executor cannot be asked."""
        if not permissions.sandboxed:
            return None
        problem, _ = await self._try_sandbox((permissions, cwd))
        if problem and problem not in self._warned:
            self._warned.add(problem)
            warn(f"Commands cannot be sandboxed, so each is asked about or refused: {problem}")
        return problem

    async def write_rules(self, confinement: Confinement) -> Rules:
        with contextlib.suppress(OSError):  # Then no snapshot is taken either.
            return (await self._try_sandbox(confinement))[1]
        return {"/": "write"}

    async def shell_snapshot(
        self, shell: str, variables: dict[str, str], confinement: Confinement | None, warn: Callable[[str], None]
    ) -> ShellSnapshot | None:
        greeting, learnt = await self._reach()
        if not greeting.ours:
            return None
        if (key := repr((shell, variables, confinement))) not in learnt.shell_snapshots:
            confinement = confinement and (await self._as_meant_there(confinement[0]), confinement[1])
            found: ShellSnapshot = await self.link.call(ShellSnapshot, "shell_snapshot", shell, variables, confinement)
            _bounded(found.variables | {name: value for name, (value, _) in found.unexported.items()})
            if found.options and os.path.basename(shell) not in ("bash", "zsh"):
                raise Malformed("options for a shell that has none")
            if learnt.shell_snapshots.setdefault(key, found) is found and found.warning:
                warn(found.warning[:1000])
        return learnt.shell_snapshots[key]

    async def keep_output(self, name: str, data: bytes) -> str:
        if not self._ours:
            raise OSError("this executor cannot add to a file")
        path: str = await self.link.call(str, "keep_output", name, data, once=True, seconds=KEEP_OUTPUT_SECONDS)
        return legible(path[:4096])

    async def close(self, keep_outputs: bool) -> None:
        if self._ours:
            self.link.tell(wire.OURS + "close", wire.pack([keep_outputs]))
        await self.link.close()

    async def read(self, paths: Sequence[str], permissions: Permissions, cwd: str) -> list[FileFacts]:
        try:
            greeting, _ = await self._reach()
            permissions = await self._as_meant_there(permissions)
            if not greeting.ours:
                return await self._read_plainly(paths, permissions, cwd, greeting.home)
            found: list[FileFacts] = await self.link.call(list[FileFacts], "read", paths, permissions, cwd)
            if len(found) != len(paths):
                raise Malformed("other files than were asked for")
            return [file._replace(changed_ms=file.changed_ms + greeting.behind_ms) for file in found]
        except OSError as error:
            places = [Place(os.path.normpath(os.path.join(cwd, path)), None, allowed=False) for path in paths]
            return [FileFacts(place.path, place, place, str(error)) for place in places]

    async def save_unsaved(self, paths: Sequence[str]) -> None:
        """An editor's buffers are of files on the server's machine."""

    async def write(self, edits: Sequence[Edit]) -> None:
        try:
            greeting, _ = await self._reach()
        except OSError as error:
            raise OSError(f"Nothing was changed: {error}.") from None
        if not greeting.ours:
            return await plain_files.write(self.link, edits, self._sandboxes)
        try:
            with anyio.CancelScope(shield=True):  # The files may change, so the model must hear of it.
                await self.link.call(None, "write", edits, once=True)
        except Dropped as error:
            raise OSError(f"The files may or may not have changed, so check them: {error}.") from None

    @property
    def _ours(self) -> wire.Welcome | None:
        return self.link.greeting.ours if self.link.greeting else None

    async def _reach(self) -> tuple[Greeting, _Learnt]:
        _, greeting = await self.link.reach()
        if not self._learnt or self._learnt.session != greeting.session:
            self._learnt = _Learnt(greeting)
        return greeting, self._learnt

    async def _as_meant_there(self, permissions: Permissions) -> Permissions:
        """A profile's `~` was read as the server's. And the reference's executor hides no credentials unless told."""
        greeting, learnt = await self._reach()
        if not greeting.home:
            return permissions
        permissions = carried_over(permissions, [home := os.path.expanduser("~")], [greeting.home])
        paths = dict(permissions.paths)
        if home != "/" and paths.get(home, "write") != "write":  # The rule for `~` itself.
            permissions = replace(permissions, paths=tuple(({greeting.home: paths[home]} | paths).items()))
        if greeting.ours or not permissions.sandboxed:
            return permissions
        if learnt.credentials is None:
            usual = (os.path.join(greeting.home, name) for name in CREDENTIALS)
            learnt.credentials = sorted(await plain_files.ask_of_each(self.link, "fs/getMetadata", usual, bool))
        named = {*dict(permissions.paths), *permissions.writable_roots("/")}
        hidden = ((path, "deny") for path in learnt.credentials if path not in named)
        return replace(permissions, paths=(*hidden, *permissions.paths))

    async def _try_sandbox(self, confinement: Confinement) -> tuple[str | None, Rules]:
        greeting, learnt = await self._reach()
        if (key := repr(confinement) if greeting.ours else "") in learnt.rules:
            return None, learnt.rules[key]
        if greeting.ours:
            asked = await self._as_meant_there(confinement[0]), confinement[1]
            problem, rules = await self.link.call(tuple[str | None, Rules], "try_sandbox", *asked)
        else:
            problem, rules = await self._try_plain_sandbox(), {"/": "write"}
        if not problem:
            learnt.rules[key] = rules
        return problem and legible(f"on `{self.link.environment_id}`, {problem[:1000]}"), rules

    async def _try_plain_sandbox(self) -> str | None:
        """Such an executor says only after it has started a program whether that is in a sandbox."""
        try:
            sandbox = wire.to_sandbox((from_mode("read-only"), "/"))
            started, code, output = await self._probe(["/bin/sh", "-c", ":"], sandbox=sandbox)
        except Refusal as refusal:
            return f"the executor's sandbox does not start: {refusal}"
        if not _is_sandboxed(started):
            return "the executor has no sandbox"
        return f"the executor's sandbox does not start: {output.decode(errors='replace').strip()}" if code else None

    async def _probe(self, argv: list[str], **params: object) -> tuple[Any, int, bytes]:
        """Run a short program of our own. Returns the answer to its start, its exit code and its output."""
        output = bytearray()

        async def keep(_: StreamName, data: bytes) -> None:
            output.extend(data)
            if len(output) > MAX_PROBED:
                raise Malformed(f"over {MAX_PROBED >> 20} MiB for `{argv[0]}`")

        with anyio.move_on_after(PROBE_SECONDS):
            async with RemoteProcess(self.link, process_id := _process_id("probe"), self.link.session) as process:
                started = await process.start("process/start", _plain_start(process_id, argv, "/", {}) | params)
                return started, await process.run(keep), bytes(output)
        raise Dropped(f"the executor did not run `{argv[0]}` in {PROBE_SECONDS} s")

    async def _read_plainly(
        self, paths: Sequence[str], permissions: Permissions, cwd: str, home: str | None
    ) -> list[FileFacts]:
        given = (home + path[1:] if home and path.partition("/")[0] == "~" else path for path in paths)
        absolute = [os.path.normpath(os.path.join(cwd, path)) for path in given]
        found = await plain_files.read(self.link, absolute, permissions, cwd)
        for path in list(self._sandboxes)[:-MAX_REMEMBERED]:  # The newest may still be about to be written.
            del self._sandboxes[path]
        enforced = permissions.sandboxed and not (await self._try_sandbox((permissions, cwd)))[0]
        sandbox = wire.to_sandbox((permissions, cwd)) if enforced else None
        for place in (file.target for file in found):
            self._sandboxes.pop(place.path, None)
            if sandbox and place.allowed:
                self._sandboxes[place.path] = sandbox
        return found


@contextlib.asynccontextmanager
async def visiting(source: ConfigSource, environment_id: str) -> AsyncIterator[RemoteEnvironment]:
    """For a request that has no loaded thread to go through."""
    environment = RemoteEnvironment(Link(source, environment_id))
    try:
        yield environment
    finally:
        await environment.close(keep_outputs=False)


def _bounded(variables: dict[str, str]) -> dict[str, str]:
    """Their secrets are looked for in all output."""
    if len(variables) > MAX_VARIABLES or sum(map(len, variables.values())) > 2 * MAX_PROBED:
        raise Malformed("more variables than a command can have")
    return variables


def _process_id(call_id: str) -> str:
    """A call may run twice, and a model may use its id again."""
    return f"{re.sub('[^A-Za-z0-9_-]', '', call_id)[:80]}-{os.urandom(6).hex()}"


def _plain_start(process_id: str, argv: Sequence[str], cwd: str, variables: dict[str, str]) -> Json:
    env = {name: value for name, value in variables.items() if legible(name + value) == name + value}
    return {"processId": process_id, "argv": argv, "cwd": wire.to_uri(cwd), "env": env, "tty": False, "arg0": None}


def _is_sandboxed(started: object) -> bool:
    return isinstance(started, dict) and started.get("sandboxType") not in (None, "none")
