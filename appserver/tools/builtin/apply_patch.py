"""`apply_patch`: edit files."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Self

import anyio.to_thread
from pydantic import Field

from appserver.environment.access import access, access_rules, read_check
from appserver.protocol.items import FileChange, FileUpdateChange
from appserver.support.clock import now_ms
from appserver.support.disk import legible
from appserver.tools import fit, names
from appserver.tools.call import ApprovalRequest, HookView, Plan, Refused, ToolCall, ToolError, may_ask
from appserver.tools.host import Host
from appserver.tools.tool import Offer, Tool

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

    name: ClassVar[str] = names.PATCHING
    exclusive: ClassVar[bool] = True
    view: ClassVar[HookView | None] = HookView.of_command(names.PATCHING, "input", "Edit", "Write")

    input: str = Field(description="The whole patch.")
    _workdir: str = ""  # Private, so the model cannot set it.

    @classmethod
    def within(cls, workdir: str, patch: str) -> Self:
        action = cls(input=patch)
        action._workdir = workdir
        return action

    @classmethod
    def suits(cls, host: Host) -> bool:
        return fit.uses_patches(host)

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

    settings = host.settings
    cwd = os.path.join(settings.cwd, workdir)
    may_read = read_check(settings.permissions, settings.cwd)
    planned = await anyio.to_thread.run_sync(changes.plan, intents, cwd, may_read, abandon_on_cancel=True)
    paths = [edit.real_path for change in planned for edit in change.edits]
    rules = access_rules(settings.permissions, settings.cwd) if settings.permissions.sandboxed else {"/": "write"}
    outside = [legible(path) for path in paths if access(rules, path) != "write"]
    if outside and not may_ask(settings, "sandbox_approval"):
        raise ToolError(f"Refused: the sandbox does not let {outside[0]} be written, and approvals are off.")
    shown = await anyio.to_thread.run_sync(_shown, planned, host.provider.without_key, abandon_on_cancel=True)
    item: FileChange = {"type": "fileChange", "id": call.id, "changes": shown, "status": "inProgress"}

    async def write() -> str:
        item["status"] = "declined"
        try:
            await anyio.to_thread.run_sync(changes.apply, planned)
            item["status"] = "completed"
        except ToolError:
            item["status"] = "failed"
            raise
        finally:
            host.stage.complete(item)
        with anyio.CancelScope(shield=True):  # The files have changed, so the model must hear of it.
            await host.patched(planned)
        return worded(changes.summary(planned))

    def drop(refusal: Refused) -> None:
        item["status"] = refusal.status
        host.stage.complete(item)

    asks = outside or settings.approval_policy == "untrusted"
    return Plan(write, item, _approval(call, settings.cwd, paths, outside) if asks else None, drop)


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
    old, new = ((state and state.text) or "" for state in (change.edits[0].before, change.edits[-1].after))
    if new.count(_MASK) > old.count(_MASK) and without_key(old) != old and without_key(new) == new:
        raise ToolError(f"Nothing was changed: {_MASK} hides a key in {change.name}. Edit only the other lines.")


def _approval(call: ToolCall, cwd: str, paths: list[str], outside: list[str]) -> ApprovalRequest:
    reason = f"It writes outside the sandbox: {', '.join(outside)}" if outside else None
    params = {"itemId": call.id, "reason": reason, "grantRoot": None, "startedAtMs": now_ms()}
    action = {"type": "applyPatch", "cwd": cwd, "files": list(map(legible, paths))}
    return ApprovalRequest(call, action, reason, paths, "item/fileChange/requestApproval", params)
