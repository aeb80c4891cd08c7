"""`apply_patch`: edit files."""

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

import anyio.to_thread
from pydantic import Field

from appserver.environment.environment import FileFacts
from appserver.protocol.items import FileChange, FileUpdateChange
from appserver.support.clock import now_ms
from appserver.support.text import legible
from appserver.tools.call import ApprovalRequest, HookView, Plan, Refused, ToolCall, ToolError, Writes, may_ask
from appserver.tools.host import Host
from appserver.tools.names_in_prompts import PATCHING
from appserver.tools.tool import Offer, Tool
from appserver.tools.tools_for_model import is_short, uses_patches

if TYPE_CHECKING:
    from appserver.tools.patch.changes import Change, Intent

_MASK = "[redacted]"


class ApplyPatch(Tool):
    """Create, change, move and delete files. A patch applies whole or not at all. For example:

    *** Begin Patch
    *** Add File: docs/notes.md
    +Every line of a new file starts with a plus.
    *** Update File: src/shop.py
    @@ def total(prices):
         result = 0
    -    for price in prices[1:]:
    +    for price in prices:
             result += price
    *** Delete File: src/unused.py
    *** End Patch

    In an update, each line starts with a space (it stays), `-` (it goes) or `+` (it is new). Copy about three lines
    that stay around each change, exactly. `@@` starts the next change, in file order; text after it is one whole
    earlier line to search from. `+` lines alone go right below that line, or else to the end of the file. There are no
    line numbers. To rename, put `*** Move to: new/path` under the header. Paths start from the working directory, and
    each may appear once."""

    name: ClassVar[str] = PATCHING
    exclusive: ClassVar[bool] = True
    view: ClassVar[HookView | None] = HookView.of_command(PATCHING, "input", "Edit", "Write")

    input: str = Field(description="The whole patch.")
    _workdir: str = ""  # Private, so the model cannot set it.

    @classmethod
    def within(cls, workdir: str, patch: str) -> Self:
        action = cls(input=patch)
        action._workdir = workdir
        return action

    @classmethod
    def suits(cls, host: Host) -> bool:
        return uses_patches(host)

    @classmethod
    def offer(cls, host: Host) -> Offer | None:
        if (offer := super().offer(host)) and host.provider.takes_custom_tools(host.settings.model):
            from appserver.tools.patch.syntax import GRAMMAR

            form = {"type": "grammar", "syntax": "lark", "definition": GRAMMAR}
            return offer._replace(
                spec={"type": "custom", "name": cls.name, "description": offer.spec["description"], "format": form}
            )
        return offer

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        from appserver.tools.patch.changes import intents_of

        began = now_ms()

        def worded(summary: str) -> str:
            return f"Exit code: 0\nWall time: {(now_ms() - began) / 1000:.1f} seconds\nOutput:\n{summary}"

        return await plan_changes(host, call, intents_of(self.input), self._workdir, worded)


async def plan_changes(
    host: Host, call: ToolCall, intents: list["Intent"], workdir: str = "", worded: Callable[[str], str] = str
) -> Plan:
    """What every editing tool does: work out the changes, and check them against the sandbox."""
    from appserver.tools.patch import changes
    from appserver.tools.patch.report import report

    settings, without_key = host.settings, host.provider.without_key
    given = (path if path.startswith("~/") else os.path.join(workdir, path) for path in changes.paths_of(intents))
    found = await host.environment.read(list(given), settings.permissions, settings.cwd)

    def work_out() -> tuple[list["Change"], list[FileUpdateChange], str]:
        planned = changes.plan(intents, found, partial(_has_seen, host))
        return (planned, _shown(planned, without_key), without_key(report(planned, show_new=is_short(host))))

    try:
        planned, shown, result = await anyio.to_thread.run_sync(work_out, abandon_on_cancel=True)
    except ToolError as error:  # It may quote the file.
        raise ToolError(without_key(str(error))) from None
    edits = [edit for change in planned for edit in change.edits]
    paths = [edit.real_path for edit in edits]
    outside = [legible(path) for change in planned for path in change.outside]
    if outside and not may_ask(settings, "sandbox_approval"):
        raise ToolError(f"Refused: the sandbox does not let {outside[0]} be written, and approvals are off.")
    item: FileChange = {"type": "fileChange", "id": call.id, "changes": shown, "status": "inProgress"}

    async def write() -> str:
        item["status"] = "declined"
        try:
            await host.environment.write(edits)
            item["status"] = "completed"
        except OSError as error:
            item["status"] = "failed"
            raise ToolError(str(error)) from None
        finally:
            host.publisher.complete(item)
        for path, _, after in (change.edits[-1] for change in planned if change.known):
            if after:
                host.tool_state.seen.wrote(path, after.data)
        with anyio.CancelScope(shield=True):  # The files have changed, so the model must hear of it.
            await host.patched(planned)
        return worded(result)

    def drop(refusal: Refused) -> None:
        item["status"] = refusal.status
        host.publisher.complete(item)

    asks = outside or settings.approval_policy == "untrusted"
    return Plan(
        write, item, _approval(call, settings.cwd, paths, outside) if asks else None, drop, writes=Writes(paths)
    )


def _has_seen(host: Host, file: FileFacts) -> bool:
    from appserver.tools.patch.encoding import BOM, decoded, shown

    def as_shown() -> str | None:
        text = decoded(file.target.state.data) if file.target.state else ""
        return text and host.provider.without_key(shown(text.removeprefix(BOM)))

    return host.tool_state.seen.covers(file, as_shown)


def _shown(planned: list["Change"], without_key: Callable[[str], str]) -> list[FileUpdateChange]:
    from appserver.tools.patch.diff import to_wire

    for planned_change in planned:
        _keep_key(planned_change, without_key)
    shown = sorted(map(to_wire, planned), key=lambda change: change["path"])
    for change in shown:
        change["diff"] = without_key(change["diff"])
    return shown


def _keep_key(change: "Change", without_key: Callable[[str], str]) -> None:
    """The model reads a file with the key masked, and must not write the mask back in the key's place."""
    old, new = (text or "" for text in change.texts)
    if new.count(_MASK) > old.count(_MASK) and without_key(old) != old and without_key(new) == new:
        raise ToolError(f"Nothing was changed: {_MASK} hides a key in {change.name}. Edit only the other lines.")


def _approval(call: ToolCall, cwd: str, paths: list[str], outside: list[str]) -> ApprovalRequest:
    reason = f"It writes outside the sandbox: {', '.join(outside)}" if outside else None
    params = {"itemId": call.id, "reason": reason, "grantRoot": None, "startedAtMs": now_ms()}
    action = {"type": "applyPatch", "cwd": cwd, "files": list(map(legible, paths))}
    return ApprovalRequest(call, action, reason, paths, "item/fileChange/requestApproval", params)
