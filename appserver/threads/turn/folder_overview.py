"""What a guided model is shown with a prompt: the folder's files, and the small ones that the prompt points to.

A small model guesses at a file sooner than read it. Only what the sandbox would let it read is shown.
"""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import PurePath

import anyio.from_thread
import anyio.to_thread

from appserver.environment.local import LocalEnvironment
from appserver.environment.path_access import read_check
from appserver.protocol.responses_api import ContextItem, message, text_of
from appserver.providers.apis.guided import IDENTIFIER
from appserver.rollout.format import message_markers
from appserver.support.ignore_rules import walk
from appserver.support.user_files import read_state
from appserver.threads.turn.compaction import is_prompt
from appserver.threads.turn.turn import Turn
from appserver.tools.call import ToolError
from appserver.tools.names_in_prompts import READING

MOST_LISTED = 60
MOST_SEARCHED = 1000  # Files.
LARGEST_SEARCHED = 256 << 10  # Bytes.
MOST_SHOWN = 6  # Files.
LONGEST_SHOWN = 2500  # Characters of one file.
MOST_LINES = 100  # Of one file. With more in so few characters it is data, which its first lines explain.
ROOM = 5000  # Characters of all of them.

_PATH = re.compile(r"[\w./-]*\w")
_COMMON = {
    *("about", "change", "code", "does", "file", "files", "find", "folder", "from", "have", "hello", "here", "make"),
    *("please", "project", "should", "tell", "that", "then", "there", "this", "what", "where", "which", "with"),
}


async def survey(turn: Turn) -> None:
    """It makes no tool call, so it leaves out whatever a hook, a rule or the user would have to vet."""
    settings, hooks = turn.settings, turn.state.hooks
    if settings.approval_policy == "untrusted" or hooks.any_for("PreToolUse") or hooks.any_for("PostToolUse"):
        return
    on_this_machine = settings.has_environment and isinstance(turn.host.environment, LocalEnvironment)
    if not (on_this_machine and turn.config.values.feature("shell_tool")):
        return
    if not (prompt := _new_prompt(await turn.context.context(settings.provider))):
        return

    def look() -> list[tuple[str, str]]:
        return list(_parts(settings.cwd, prompt, read_check(settings.permissions, settings.cwd)))

    found = await anyio.to_thread.run_sync(look, abandon_on_cancel=True)
    parts = [turn.provider.without_key(part) for path, part in found if not path or await _reads_unasked(turn, path)]
    turn.state.tool_state.seen.note("\n".join(parts))
    turn.remember(message("user", *parts))


async def _reads_unasked(turn: Turn, path: str) -> bool:
    """Planning a call has no effect, and shows whether the user's rules would refuse it or ask."""
    try:
        offer, arguments = turn.toolbox.find(None, READING), {"path": path}
        return not (await offer.prepare(arguments).make_plan(turn.host, offer.call("survey", arguments))).approval
    except ToolError:
        return False


def _new_prompt(context: Sequence[ContextItem]) -> str:
    """The newest prompt, unless it has been surveyed or the model has begun on it."""
    for item in (encoded.decode() for encoded in reversed(context)):
        if item.get("role") not in ("user", "developer") or text_of(item["content"]).startswith(message_markers.SURVEY):
            break
        if is_prompt(item, whole=False):
            return text_of(item["content"])
    return ""


def _parts(cwd: str, prompt: str, may_read: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Each part of the message, after the path of the file that it shows. The list comes first, with no path."""
    tree = walk(cwd, anyio.from_thread.check_cancelled, MOST_SEARCHED)
    found = [folder + name for folder, names in tree.names.items() for name in sorted(names)]
    visible = (path for path in found if path not in tree.folders and path.isprintable() and "/." not in f"/{path}")
    paths = [path for path in visible if may_read(os.path.join(cwd, path))][:MOST_SEARCHED]
    more = ["(and more)"] if len(paths) > MOST_LISTED or not tree.whole else []
    yield "", "\n".join([message_markers.SURVEY, *(paths[:MOST_LISTED] or ["(none)"]), *more, "</external_files>"])

    @cache
    def read(path: str) -> str:
        """Nothing for a link, a binary file or a huge one."""
        with contextlib.suppress(OSError):
            if (state := read_state(os.path.join(cwd, path), LARGEST_SEARCHED)) and not state.is_link:
                return state.text or ""
        return ""

    prompt = prompt[:LONGEST_SHOWN]  # A pasted log could hold thousands of names, and each is a search.
    identifiers = set(IDENTIFIER.findall(prompt))
    room = ROOM
    for path in _relevant(paths, prompt, identifiers, read)[:MOST_SHOWN]:
        text = read(path)
        lines = text.splitlines()
        if len(text) <= min(room, LONGEST_SHOWN) and len(lines) <= MOST_LINES:
            part = f'{message_markers.SURVEYED_FILE}{path}" lines="{len(lines)}">\n{text}</file>'
        else:
            hits = [line for line in lines if any(name in line for name in identifiers)]
            excerpt = "\n".join(line[:200] for line in (hits or lines)[:4])
            part = (
                f"{message_markers.SURVEYED_PART}{path} has {len(lines)} lines. These are some:\n{excerpt}\n</excerpt>"
            )
        room -= len(part)
        yield path, part


def _relevant(paths: list[str], prompt: str, identifiers: set[str], read: Callable[[str], str]) -> list[str]:
    """Best first: what the prompt names, what holds its identifiers, and what those files name in turn."""
    named = _named_in(prompt, paths)
    holding = [path for path in paths if any(name in read(path) for name in identifiers)]
    words = set(re.findall(r"\w{4,}", prompt.lower()))
    hinted = [path for path in paths if PurePath(path).stem.lower().removesuffix("file") in words]
    first = ([*named, *holding] or hinted or _with_rare_words(paths, words - _COMMON, read))[:MOST_SHOWN]
    referred = [path for source in first for path in _named_in(read(source)[:LONGEST_SHOWN], paths, modules=True)]
    return [path for path in dict.fromkeys([*first, *referred, *hinted]) if read(path)]


def _with_rare_words(paths: list[str], words: set[str], read: Callable[[str], str]) -> list[str]:
    """For a prompt that names nothing: the two files with the most words of it that hardly any other file has."""
    holders = defaultdict[str, list[str]](list)
    for path in paths:
        for word in words.intersection(re.findall(r"[a-z]{4,}", read(path).lower())):
            holders[word].append(path)
    counts = Counter(path for word in sorted(holders) if len(holders[word]) <= 2 for path in holders[word])
    return [path for path, _ in counts.most_common(2)]


def _named_in(text: str, paths: list[str], modules: bool = False) -> list[str]:
    """A module is named on a line that imports it, and without its file's ending."""
    names = {name.lstrip("./") for name in _PATH.findall(text)}
    if modules:
        imports = " ".join(re.findall(r"(?m)^.*\b(?:import|require|include|use|source)\b.*$", text))
        names |= {name.lstrip("./").replace(".", "/") for name in _PATH.findall(imports)}
    return [path for path in paths if names & _names_of(path, modules)]


def _names_of(path: str, modules: bool) -> set[str]:
    parts = path.split("/")
    names = {"/".join(parts[start:]) for start in range(len(parts))}
    return names | {os.path.splitext(name)[0] for name in names} if modules else names
