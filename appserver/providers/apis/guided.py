"""Guided steps: a way of asking a model that calls tools badly. It does no I/O.

The model is offered no tools. A grammar holds each reply to one JSON object, with a short thought and one action, and
that is read back as ordinary reasoning, calls and messages. What the model is sent is a function of the context so far,
so requests only grow at the end. The grammar is no part of the prompt, and so can differ from step to step.

Run `scripts/eval` after any change to the wording or the rules.
"""

import contextlib
import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic_core import from_json

from appserver.providers.apis.strict_dialogue import Content, Conversation, PastCall, PastReasoning, Round
from appserver.providers.apis.tags_in_text import Reply
from appserver.providers.lenient_json import as_object, as_text
from appserver.rollout.format import message_markers
from appserver.support.jsons import Json, to_text
from appserver.support.text import cut_middle


class Action(NamedTuple):
    """A built-in tool, in the plain words that a small model knows."""

    tool: str
    fields: dict[str, str]  # The action's names for the tool's parameters.
    help: str


ACTIONS = {
    "run": Action(
        "exec_command", {"command": "cmd"}, "runs a shell command, such as python3 FILE, a test, grep or mv."
    ),
    "read": Action("read_file", {"path": "path"}, "shows a file."),
    "write": Action("write_file", {"path": "path", "content": "content"}, "creates a file, or replaces all of it."),
    "edit": Action(
        "edit_file", {"path": "path", "old": "old_text", "new": "new_text"}, "replaces some text in a file."
    ),
    "wait": Action("write_stdin", {"session": "session_id"}, ""),
}
ENDINGS = {
    "finish": "ends the task, and tells the user the result.",
    "give_up": "ends a task that still fails, and says why.",
}
GUIDE = """\
Work in steps. Each reply is one line of JSON, with a thought and then one action. In the thought, say in one sentence \
exactly what must change or be found out.
{actions}
Never guess what a file holds or what a program prints. To find some text, run grep -rn. \
Keep every line that need not change."""
EXAMPLE = """\
An example. The task is "ruby bill.rb should print 30, fix it", and bill.rb holds \
`def cost(n)\\n  n + 10\\nend\\nputs cost(3)`.
{"thought": "cost(3) adds 10 and gives 13, so `n + 10` must become `n * 10`.", "action": "edit", "path": "bill.rb", \
"old": "n + 10", "new": "n * 10"}
{"thought": "I must run it to check.", "action": "run", "command": "ruby bill.rb"}
{"thought": "It printed 30, so the task is done.", "action": "finish", \
"answer": "I fixed cost in bill.rb. It now prints 30."}
The next task is "add a method tip to bill.rb".
{"thought": "cost must stay, so I write all the old lines again, and add tip.", "action": "write", "path": "bill.rb", \
"content": "def cost(n)\\n  n * 10\\nend\\ndef tip(n)\\n  n / 10\\nend\\nputs cost(3)\\n"}
{"thought": "tip is added, and no run was asked for.", "action": "finish", "answer": "I added tip to bill.rb."}
The next task is "rename cost to price", and cost is in bill.rb and lib/cart.rb.
{"thought": "cost is in two files, and sed renames every use at once.", "action": "run", \
"command": "sed -i 's/cost/price/g' bill.rb lib/cart.rb"}"""

_ESCALATION = ("sandbox_permissions", "justification")
_LONGEST_THOUGHT = 300  # Characters.
_EXTRAS = (*_ESCALATION, "offset")  # Parameters that an action may leave out.
_MOST_STALLS = 4
_LONGEST_REMINDER = 600  # Bytes of the task.
_FEW_FILES = 4
_SHORT_FILE = 600  # Characters. A small model writes so much again more surely than it edits it.
_NOTES = (
    *message_markers.REFERENCE_NOTES,
    *message_markers.SURVEY_PARTS,
    message_markers.SUMMARY,
    "<agents_md ",
    "<system>",
    "[Output of ",
)
_LINE_NUMBER = re.compile(r"(?m)^\d+\t")
_LIBRARY_FRAME = re.compile(r'(?m)^  File ".*/lib/python3.*\n(    .*\n)*|^ +at .*\bnode:.*\n|^ +[~^]+\n')
_NAME = re.compile(r"\b[^\W\d]\w*")
IDENTIFIER = re.compile(r"\b(?:\w+_\w+|[a-z]+[A-Z]\w*|\w{3,}(?=\())\b(?!\.\w)")
_TEST_FILE = re.compile(r"(?i)(?:^|[/_.])(?:tests?|specs?|checks?)[/_.]")
_EXIT = re.compile(r"(?m)^Process exited with code (-?\d+)$")
_RUNNING = re.compile(r"(?m)^Process running with session ID (\d+)$")
_LOOKS_OR_EDITS = re.compile(r"\s*(cat|ls|grep|rg|find|head|tail|wc|pwd|echo|sed|mv|cp|rm|mkdir|touch|chmod|git)\b")
_ONLY_LOOKS = re.compile(r"\s*(cat|ls|grep|rg|find|head|tail|wc|pwd)\b[^>]*$")
_EDITOR = re.compile(r"\s*(?:sudo +)?(?:nano|pico|vi|vim|nvim|emacs|gedit|code|less|more) +([\w./-]+)\s*")
# A word in a file's name, as in "delete test.txt", says nothing of the task.
_WANTS_A_RUN = re.compile(
    r"(?i)(?<![./-])\b(run|execute|tests?|fail\w*|pass(es)?|crash\w*|errors?|builds?|compiles?)\b(?![./-]\w)"
)
_WANTS_A_PASS = re.compile(r"(?i)\b(fail\w*|pass(es)?)\b")
_MAY_CHANGE_TESTS = re.compile(r"(?i)\b(add|write|update|rename|typo|outdated|wrong|mistake)\b")
_WANTS_AN_ANSWER = re.compile(r"(?i)\b(what|which|where|who|why|how|tell|show|list|explain|describe|summari[sz]e)\b")
_WANTS_MORE = re.compile(r"(?i)\b(add|append)\b")
_WANTS_A_LOSS = re.compile(r"(?i)\b(remove|delete|drop|rename|replace|rewrite|move|inline|refactor|clean|simplify)\b")
_DEFINITION = re.compile(r"(?m)\b(?:def|function|class|fn|func|sub) +(\w+)|^(?:\w[\w *]* \*?)?(\w+) ?\([^()\n]*\) *\{")


@dataclass
class Course:
    """What has happened since the user last spoke. It decides the reminder after a result, and the next grammar."""

    task: str = ""
    last: str = ""  # The last action.
    failing: str = ""  # The last program that was run, if it failed.
    unchecked: bool = False  # A file has been changed since a program last ran.
    harm: str = ""  # What the last change broke, as advice on mending it.
    running: int = 0  # The session of a command that has not ended yet.
    stalled: bool = False  # The last step could bring nothing new, or was an edit that missed.
    edited_in_vain: bool = False  # The last change was an edit, and a program has failed since.
    only_looked: bool = True  # No step has done more than read or search.
    stalls: int = 0  # How many such steps there have been since the last change.
    taken: set[str] = field(default_factory=set)  # The steps since the last change.
    changes: set[str] = field(default_factory=set)  # The steps that changed something.

    def note(self, step: Json, result: str, replaced: str, reread: bool) -> None:
        """`replaced` is what a write or an edit took the place of. `reread` is a read of a file that it knows."""
        action, command, key = step["action"], as_text(step.get("command")), to_text(step)
        repeated = action in ACTIONS and action != "wait" and (key in self.taken or key in self.changes)
        writes = action in ("write", "edit")
        changed = writes and result.startswith("Success") and " is as it was." not in result
        running, exited = _RUNNING.search(result), _EXIT.search(result)
        if exited and not _LOOKS_OR_EDITS.match(command):
            self.edited_in_vain = exited[1] != "0" and (self.edited_in_vain or (self.unchecked and self.last == "edit"))
            self.failing, self.unchecked = "" if exited[1] == "0" else command or self.failing, False
        elif exited and not _ONLY_LOOKS.match(command):
            changed = exited[1] == "0"
        self.only_looked &= action == "read" or (action == "run" and bool(_ONLY_LOOKS.match(command)))
        self.last, self.running = action, int(running[1]) if running else 0
        self.stalled = repeated or reread or (writes and not changed)
        self.stalls += self.stalled
        if changed:
            self.unchecked, self.edited_in_vain, self.harm = True, False, self._harm_in(step, result, replaced)
        if changed and not repeated:
            self.changes.add(key)
            self.taken, self.stalls = set(), 0
        self.taken.add(key)

    def _harm_in(self, step: Json, result: str, replaced: str) -> str:
        """Asked to add a function, a small model may write it over another."""
        if "now has a syntax error" in result:
            return "Fix the syntax error."
        lost = _defined_in(replaced) - _defined_in(as_text(step.get("content") or step.get("new")))
        if (lost := lost - set(re.findall(r"\w+", self.task))) and not _WANTS_A_LOSS.search(self.task):
            names = ", ".join(sorted(lost))
            return (
                f"You removed {names} by mistake. Write the file again, with both your new code and this:\n{replaced}"
            )
        return ""

    @property
    def may_finish(self) -> bool:
        return not self.harm and not ((self.failing or self.unchecked) and _WANTS_A_RUN.search(self.task))

    @property
    def must_check(self) -> bool:
        """Left to itself, a small model imagines that its change has failed, and changes more."""
        is_new = self.unchecked and self.last in ("write", "edit") and not self.stalled
        return is_new and not (self.harm or self.may_finish)

    @property
    def keeps_tests(self) -> bool:
        """Asked to make a test pass, a small model would rewrite the test."""
        return bool(_WANTS_A_PASS.search(self.task)) and not _MAY_CHANGE_TESTS.search(self.task)

    @property
    def ending(self) -> str | None:
        """It cannot give up on a change that it has yet to try, or it would do so to claim success."""
        if self.may_finish:
            return "finish"
        return "give_up" if self.harm or self.stalls or not self.unchecked or self.last == "run" else None

    def allows(self, action: str) -> bool:
        """Each stall leaves fewer ways to go on, until the only one is to end."""
        if self.stalls >= _MOST_STALLS or (self.stalled and action == self.last):
            return False
        if action == "wait":
            return bool(self.running)
        is_dithering = self.stalled and action in ("read", "run") and self.last in ("read", "run")
        return not (is_dithering and (self.stalls > 1 or (bool(self.changes) and self.may_finish)))

    def reminder(self, advice: str = "") -> str:
        warning = "That step did not help, so do something else. " if self.stalled else ""
        return (
            f"Task: {cut_middle(self.task, _LONGEST_REMINDER, '…')}\n{warning}{self.harm or advice or self._advice()}"
        )

    def _advice(self) -> str:
        if self.running:
            return f'It is still running. To wait for it, use "action": "wait", "session": {self.running}.'
        if self.may_finish and self.failing:
            return "That command failed. If the task is done without it, finish. If not, take the next step."
        if self.may_finish and self.only_looked and not _WANTS_AN_ANSWER.search(self.task):
            return "Nothing is changed yet. If the task asks for a change, make it now. If it is a question, finish."
        if self.may_finish:
            saved = "Your change is saved, and needs no check. " if self.unchecked else ""
            return f"{saved}If all of the task is done, finish. If not, take the next step."
        if self.failing and self.unchecked:
            return f"Run `{self.failing}` again to check your change."
        if self.failing and self.keeps_tests:
            return "It fails. The test is right, so leave it. Find the bug in the code, and fix that."
        if self.failing:
            return "It fails. Find the cause in the error and the files, and take the next step."
        return "Nothing has been run since your change. Take the next step."


class Guide:
    """Rewrites a conversation as steps, and knows which steps may come next."""

    def __init__(self, conversation: Conversation, functions: list[Json]) -> None:
        offered = {function["name"]: function for function in functions}
        self.actions = {name: action for name, action in ACTIONS.items() if action.tool in offered}
        self._escalation = {
            name: schema
            for name, schema in as_object(offered.get("exec_command", {}).get("parameters"))
            .get("properties", {})
            .items()
            if name in _ESCALATION
        }
        for action in self.actions.values():
            del offered[action.tool]
        self._others = offered
        self.course = Course()
        self._unseen: set[str] = set()  # Files that exist, and that the model has not been shown.
        self._texts: dict[str, str] = {}  # Files as it was shown them.
        self._current: dict[str, str] = {}  # The surveyed files, with its edits.
        self._excerpts: dict[str, str] = {}  # Of surveyed files that are too long to show.
        self._stale: set[str] = set()  # Files that a command may have changed since it saw them.
        self._paging = False  # The last result was one page of a long file.
        conversation.system.append(GUIDE.format(actions="\n".join(self._described())))
        if self.actions.keys() >= {"edit", "run"}:
            conversation.system.append(EXAMPLE)
        conversation.rounds = [step for round in conversation.rounds for step in self._rewritten(round)]

    def schema(self) -> Json:
        text: Json = {"type": "string"}
        shapes = {name: dict.fromkeys(action.fields, text) for name, action in self.actions.items()}
        shapes |= {name: {"arguments": {"type": "object"}} for name in self._others}
        shapes = {name: fields for name, fields in shapes.items() if self.course.allows(name)}
        if self.course.must_check and "run" in shapes:
            shapes = {"run": shapes["run"]}
        if self.course.edited_in_vain and "write" in shapes and self._are_files_short():
            shapes.pop("edit", None)
        if "wait" in shapes:
            shapes["wait"] = {"session": {"enum": [self.course.running]}}
        if ending := self.course.ending:
            shapes[ending] = {"answer": text}
        # Offered an offset at other times, a small model reads only the end of a short file.
        optional = {"run": self._escalation, "read": {"offset": {"type": "integer"}} if self._paging else {}}
        choices = []
        for name, fields in shapes.items():
            required = {"thought": text | {"maxLength": _LONGEST_THOUGHT}, "action": {"enum": [name]}} | fields
            properties = required | optional.get(name, {})
            choices.append(
                {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}
            )
        return {"anyOf": choices}

    def call_for(self, step: Json) -> tuple[str, Json]:
        """A step that would open an editor, replace a file unseen or change the test that must pass, reads instead."""
        name, path = as_text(step.get("action")), as_text(step.get("path")).removeprefix("./")
        if name == "run" and (opened := _EDITOR.fullmatch(as_text(step.get("command")))):
            return self._reading(opened[1])
        if (name == "write" and path in self._unseen) or (name in ("write", "edit") and self._is_kept_test(path)):
            return self._reading(path)
        if name == "read" and (search := self._search_in(path)):
            return "exec_command", {"cmd": search}
        if not (action := self.actions.get(name)):
            return name, as_object(step.get("arguments"))
        if name in ("write", "edit"):
            step = self._added_beside(step, path)
        fields = action.fields | {key: key for key in _EXTRAS}
        return action.tool, {parameter: step[key] for key, parameter in fields.items() if key in step}

    def _are_files_short(self) -> bool:
        return not self._excerpts and all(len(text) <= _SHORT_FILE for text in self._texts.values())

    def _is_kept_test(self, path: str) -> bool:
        is_there = path in self._unseen or path in self._texts
        return is_there and self.course.keeps_tests and bool(_TEST_FILE.search(path))

    def _search_in(self, path: str) -> str:
        """A small model loses its way in a long file, so at first it gets only the parts that its task names."""
        names = sorted(set(IDENTIFIER.findall(self.course.task)) & set(_NAME.findall(self._excerpts.get(path, ""))))
        command = shlex.join(["grep", "-wF", "-C2", *(f"-e{name}" for name in names), "--", path])
        is_first = to_text({"action": "run", "command": command}) not in self.course.taken
        return command if names and is_first and "run" in self.actions else ""

    def _added_beside(self, step: Json, path: str) -> Json:
        """Asked to add a function, a small model gives only the new one, in place of those that it means to follow."""
        key, old = ("new", as_text(step.get("old"))) if "new" in step else ("content", self._texts.get(path, ""))
        new, task = as_text(step.get(key)), self.course.task
        others, added = _defined_in(old), _defined_in(new)
        if not (others and added & set(_NAME.findall(task))) or others & set(_NAME.findall(new)):
            return step
        if not _WANTS_MORE.search(task) or _WANTS_A_LOSS.search(task):
            return step
        # Only a whole file, or the end of one, is sure to be whole functions.
        if not self._current.get(path, "").rstrip().endswith(old.rstrip()):
            return step
        return step | {key: f"{old.rstrip()}\n\n{new}"}

    def _reading(self, path: str) -> tuple[str, Json]:
        return (
            ("read_file", {"path": path})
            if "read" in self.actions
            else ("exec_command", {"cmd": shlex.join(["cat", path])})
        )

    def _described(self) -> list[str]:
        def line(name: str, fields: Json, help: str) -> str:
            return f"{_written({'thought': '...', 'action': name} | fields)} {help}"

        lines = [
            line(name, dict.fromkeys(each.fields, "..."), each.help) for name, each in self.actions.items() if each.help
        ]
        if self._escalation:
            lines.append(
                'If the sandbox blocks a command, run it again with "sandbox_permissions": "require_escalated".'
            )
        for name, function in self._others.items():
            takes = to_text(function["parameters"]["properties"])
            lines.append(line(name, {"arguments": {}}, f"{function['description']} Its arguments: {takes}"))
        return lines + [line(name, {"answer": "..."}, help) for name, help in ENDINGS.items()]

    def _rewritten(self, round: Round) -> list[Round]:
        """A round of several calls, as another model may have made, becomes several steps."""
        thought = "".join(part.text for part in round.assistant if isinstance(part, PastReasoning))
        said = "\n\n".join(part for part in round.assistant if isinstance(part, str))
        steps = [self._step_of(call, (thought or said)[:_LONGEST_THOUGHT]) for call in round.calls]
        if not steps:
            ending = {"thought": thought[:_LONGEST_THOUGHT], "action": "finish", "answer": said}
            steps = [Round([_written(ending)] if round.assistant else [])]
        steps[-1].user += self._heard(round.user)
        return steps

    def _step_of(self, call: PastCall, thought: str) -> Round:
        step: Json = {"action": call.name, "arguments": call.arguments}
        for name, action in self.actions.items():
            if action.tool == call.name:
                step = {"action": name} | {key: call.arguments.get(given, "") for key, given in action.fields.items()}
                step |= {key: call.arguments[key] for key in _EXTRAS if key in call.arguments}
        result = "\n".join(part for part in call.result if isinstance(part, str))
        path = as_text(step.get("path")).removeprefix("./")
        replaced = self._texts.get(path, "") if "content" in step else as_text(step.get("old"))
        is_known = path in self._texts and path not in self._stale
        self._stale.discard(path)
        self.course.note(step, result, replaced, reread=step.keys() == {"action", "path"} and is_known)
        if path:  # What it has written itself, it may write over.
            self._texts[path] = _LINE_NUMBER.sub("", result) if step["action"] == "read" else ""
        self._paging = "Go on with offset" in result
        if not self._paging:
            named = [path, *re.findall(r"[^\s'\"]+", as_text(step.get("command")))]
            self._unseen -= {name.removeprefix("./") for name in named if step["action"] != "edit"}
        # A small model copies the numbers of lines into its edits, and loses the cause in a long traceback.
        noise = _LINE_NUMBER if path else _LIBRARY_FRAME
        shown = [noise.sub("", part) if isinstance(part, str) else part for part in call.result]
        if step["action"] == "read" and _LINE_NUMBER.match(result):  # Or the file would run on into the reminder.
            shown = [f'{message_markers.SURVEYED_FILE}{path}">\n{self._texts[path]}\n</file>']
        heading, _, output = result.partition("\nOutput:")
        if (exited := _EXIT.search(heading)) and exited[1] == "0" and not output.strip():
            shown = ["The command succeeded."]  # A small model takes silence for a failure.
        uses = self._left_to_rename(step, path) if result.startswith("Success") else ""
        if step["action"] == "run" and self.course.unchecked:  # There is no telling what the command has changed.
            self._current.clear()
            if not _ONLY_LOOKS.match(as_text(step.get("command"))):
                self._stale = set(self._texts)
        return Round([_written({"thought": thought} | step)], [*shown, self.course.reminder(uses)])

    def _left_to_rename(self, step: Json, path: str) -> str:
        """A small model renames a thing in one place, and says that it did so everywhere."""
        before = self._current.get(path, "")
        edited = before.replace(as_text(step.get("old")), as_text(step.get("new")), 1)
        after = self._current[path] = as_text(step.get("content", edited))
        asked, had, has = (Counter(_NAME.findall(text)) for text in (self.course.task, before, after))
        if len(gone := asked & (had - has)) != 1 or len(come := asked & (has - had)) != 1:
            return ""
        [name], [new_name] = gone, come
        files = {file: text for file, text in self._current.items() if name in _NAME.findall(text)}
        if not files:
            return ""
        if all(text.count(name) == _NAME.findall(text).count(name) for text in files.values()):
            command = f"sed -i 's/{name}/{new_name}/g' {shlex.join(files)}"
            return f"{name} is still used. If the task covers every use, run: {command}"
        return f"{name} is still used in {', '.join(files)}. If the task covers those uses, edit them too."

    def _heard(self, content: Content) -> Content:
        """The survey of the folder is stored after its prompt, and a small model heeds what comes last."""
        survey: Content = []
        rest: Content = []
        for part in content:
            text = part if isinstance(part, str) else ""
            (survey if text.startswith(message_markers.SURVEY_PARTS) else rest).append(part)
            if text.startswith(message_markers.SURVEY):
                self._unseen = set(text.splitlines()[1:-1])
            elif text.startswith(message_markers.SURVEYED_FILE):
                path = text.removeprefix(message_markers.SURVEYED_FILE).partition('"')[0]
                self._unseen.discard(path)
                self._texts[path] = self._current[path] = text.partition("\n")[2].removesuffix("</file>")
            elif text.startswith(message_markers.SURVEYED_PART):
                heading, _, lines = text.removeprefix(message_markers.SURVEYED_PART).partition("\n")
                self._excerpts[heading.rpartition(" has ")[0]] = lines
            elif text and not text.startswith(_NOTES):
                self.course = Course(self.course.task if text == "Continue." else text)
                self._texts, self._current, self._excerpts = {}, {}, {}  # The user may have changed them.
        return [*survey, *(self._where_names_are() if survey else ()), *rest]

    def _where_names_are(self) -> Iterator[str]:
        """Or a small model takes "everywhere" for every file in the list. With many files, the survey may lack some."""
        for name in sorted(set(IDENTIFIER.findall(self.course.task))):
            files = [path for path, text in (self._texts | self._excerpts).items() if name in _NAME.findall(text)]
            if 1 < len(files) <= _FEW_FILES:
                yield f"{name} is in {len(files)} files: {shlex.join(files)}"


class StepReader:
    """Reads a step as it streams. The thought and the answer are passed on as they come."""

    def __init__(self, guide: Guide, reply: Reply) -> None:
        self._guide = guide
        self._reply = reply
        self._text = ""
        self._passed = {"thought": 0, "answer": 0}  # How many characters of each.
        self._is_call = False

    def feed(self, text: str) -> None:
        self._text += text
        if not self._is_call:
            with contextlib.suppress(ValueError):
                self._pass_on(as_object(from_json(self._text, allow_partial="trailing-strings")))

    def end(self) -> None:
        try:
            step = as_object(from_json(self._text))
        except ValueError:
            step = {}
        self._pass_on(step)
        if as_text(step.get("action")) in ENDINGS:
            if failing := self._guide.course.failing:
                self._reply.warn(f"The model stopped, and `{failing}` failed when it was last run.")
        elif "action" in step:
            self._reply.add_call(*self._guide.call_for(step))
        elif self._text and not any(self._passed.values()):  # The server has ignored the grammar.
            self._reply.say(self._text)

    def _pass_on(self, step: Json) -> None:
        self._is_call = bool(step.keys() - {"thought", "action", "answer"})
        for key, show in ("thought", self._reply.think), ("answer", self._reply.say):
            if new := as_text(step.get(key))[self._passed[key] :]:
                self._passed[key] += len(new)
                show(new)


def _defined_in(code: str) -> set[str]:
    return {keyworded or plain for keyworded, plain in _DEFINITION.findall(code)} - {"if", "for", "while", "switch"}


def _written(step: Json) -> str:
    """With the spaces that models write, so that the server finds its own reply in its cache."""
    return json.dumps(step, ensure_ascii=False)
