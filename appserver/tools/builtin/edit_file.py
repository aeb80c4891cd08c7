"""`edit_file` and `write_file`: plain editing tools, for models that were not trained to write patches."""

import json
from functools import partial
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field

from appserver.support.jsons import Json
from appserver.tools.builtin.apply_patch import plan_changes
from appserver.tools.call import HookView, Plan, ToolCall, ToolError
from appserver.tools.host import Host
from appserver.tools.names_in_prompts import EDITING, PATCHING, WRITING
from appserver.tools.tool import Action, Tool
from appserver.tools.tools_for_model import is_short, uses_patches

if TYPE_CHECKING:
    from appserver.tools.patch.syntax import Section


def _one_line(path: str) -> str:
    if any(character in path for character in "\0\r\n"):
        raise ValueError("a path cannot hold a line break or a NUL character")
    return path


def _as_text(value: object) -> object:
    """A model's server may parse an argument that looks like JSON. A float has lost its spelling by then."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | int) else value


# The aliases are what other agents' tools call these fields, and models trained on those slip into them.
FilePath = Annotated[
    str, Field(min_length=1, validation_alias=AliasChoices("path", "file_path")), AfterValidator(_one_line)
]
Text = Annotated[str, BeforeValidator(_as_text)]


class FileTool(Tool):
    """A tool that changes one file. Hooks see its call as the patch that would do the same."""

    exclusive: ClassVar[bool] = True

    path: FilePath

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.view = HookView(PATCHING, (cls.name, "Edit", "Write"), cls._shown, cls._rewritten)

    @classmethod
    def suits(cls, host: Host) -> bool:
        return not uses_patches(host)

    def as_patch_lines(self) -> list[str]:
        raise NotImplementedError

    @classmethod
    def arguments_for(cls, section: "Section") -> Json | None:
        """The reverse of `as_patch_lines`, or None if this tool cannot do what the section does."""
        raise NotImplementedError

    @classmethod
    def _shown(cls, arguments: Json) -> Json:
        action = cls.prepare(arguments)
        assert isinstance(action, FileTool)
        patch = "\n".join(["*** Begin Patch", *action.as_patch_lines(), "*** End Patch"])
        return {"command": patch} | action.model_dump()

    @classmethod
    def _rewritten(cls, arguments: Json, updated: Json) -> Json:
        """A hook may rewrite the tool's own fields, or the patch."""
        from appserver.tools.patch.syntax import parse_patch

        shown = cls._shown(arguments)
        rewritten = shown | updated
        if (patch := rewritten.pop("command")) == shown["command"]:
            return rewritten
        section, *others = parse_patch(str(patch))
        if others or section.move_to or not (fields := cls.arguments_for(section)):
            raise ToolError(f"Nothing was changed: a hook rewrote this call as a patch that {cls.name} cannot apply.")
        return rewritten | fields


class EditFile(FileTool):
    """Replace old_text with new_text in a file. old_text must match one place exactly, unless replace_all is true."""

    name: ClassVar[str] = EDITING
    short: ClassVar[str | None] = (
        "Change the text inside a file, by replacing old_text with new_text. old_text must match one place exactly."
    )

    old_text: Text = Field(validation_alias=AliasChoices("old_text", "old_string", "old_str"))
    new_text: Text = Field(validation_alias=AliasChoices("new_text", "new_string", "new_str"))
    replace_all: bool = False

    @classmethod
    def left_out(cls, host: Host) -> tuple[str, ...]:
        return ("replace_all",) if is_short(host) else ()

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        from appserver.tools.patch.changes import Intent
        from appserver.tools.patch.replacing import replaced

        rewrite = partial(replaced, old=self.old_text, new=self.new_text, everywhere=self.replace_all, path=self.path)
        return await plan_changes(host, call, [Intent("update", self.path, update=rewrite)])

    def as_patch_lines(self) -> list[str]:
        removed = ["-" + line for line in self.old_text.split("\n")]
        added = ["+" + line for line in self.new_text.split("\n")]
        return [f"*** Update File: {self.path}", "@@", *removed, *added]

    @classmethod
    def arguments_for(cls, section: "Section") -> Json | None:
        if section.kind != "update" or len(section.chunks) != 1 or section.chunks[0].anchor:
            return None
        lines = section.chunks[0].lines
        old_text = "\n".join(line for mark, line in lines if mark != "+")
        new_text = "\n".join(line for mark, line in lines if mark != "-")
        return {"path": section.path, "old_text": old_text, "new_text": new_text}


class WriteFile(FileTool):
    """Create a file, or replace all of its content."""

    name: ClassVar[str] = WRITING

    content: str
    _is_json = False  # Whether it arrived parsed, and so has no layout of its own.

    @classmethod
    def prepare(cls, arguments: Json) -> Action:
        if isinstance(content := arguments.get("content"), str | None):
            return super().prepare(arguments)
        action = super().prepare(arguments | {"content": json.dumps(content, indent=2, ensure_ascii=False) + "\n"})
        assert isinstance(action, cls)
        action._is_json = True
        return action

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        from appserver.tools.patch.changes import Intent

        return await plan_changes(host, call, [Intent("write", self.path, self.content, is_json=self._is_json)])

    def as_patch_lines(self) -> list[str]:
        lines = self.content.removesuffix("\n").split("\n") if self.content else []
        return [f"*** Add File: {self.path}", *("+" + line for line in lines)]

    @classmethod
    def arguments_for(cls, section: "Section") -> Json | None:
        return {"path": section.path, "content": section.added_text} if section.kind == "add" else None
