"""`appserver export`: a thread as Markdown, as JSON, as what a memory system may read, or as a script to replay."""

import argparse
import re
from collections.abc import Iterator
from dataclasses import replace

from markdown_it import MarkdownIt

from appserver.cli.costs import Bill, Pricer
from appserver.cli.find_thread import EVERYTHING, every_thread, find_thread, with_store
from appserver.cli.startup import config_source
from appserver.cli.terminal.formatting import counted
from appserver.cli.terminal.screen import say, say_json
from appserver.protocol.items import ThreadItem, UserInput
from appserver.protocol.threads import WireThread
from appserver.rollout.format.what_is_stored import is_memory
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import summarize
from appserver.rollout.wire_turns import shown_turn
from appserver.store.store import Store
from appserver.support.jsons import Json, to_text

# An escape or a code span, which stay as they are, or else the start of a tag or of an image.
_INLINE = re.compile(r"\\.|(?<!`)(`++)[^`]++\1(?!`)|(?P<live><(?=[A-Za-z/!?])(?!https?://[^\s<>]*>)|!(?=\[))")
_HARMLESS_LINK = re.compile(r"(?i)(https?|mailto|file):|[^:]*$|[^:]*[/.#?]")
_END = "the end"


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("thread", metavar="THREAD", help="its id, a part of it, or its name")
    parser.add_argument("--format", choices=["markdown", "json", "memories", "script"], default="markdown")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="the same as --format json")


def export_command(args: argparse.Namespace) -> int:
    with_store(config_source(args), lambda store: _export(store, args))
    return 0


async def _export(store: Store, args: argparse.Namespace) -> None:
    rollout = await find_thread(store, args.thread)
    summary = summarize(rollout)
    if args.format == "memories":
        for item in filter(is_memory, rollout.fold.context.everything(rollout.payload_at)):
            say_json(item, indent=None)
    elif args.format == "json":
        turns = [shown_turn(rollout, turn, "full", with_usage=True) for turn in rollout.fold.history.turns]
        say_json(summary.thread | {"turns": turns})
    else:
        sub_agents = await every_thread(store, replace(EVERYTHING, ancestor_id=rollout.header.id))
        if args.format == "script":
            from appserver.providers.script_recording import script_of

            for line in script_of(rollout, [await store.view(agent.thread["id"]) for agent in sub_agents]):
                say_json(line, indent=None)
            return
        for block in _markdown(summary.thread, rollout, Pricer(args).bill([summary, *sub_agents])):
            say(block.rstrip() + "\n")


def _markdown(thread: WireThread, rollout: Rollout, bill: Bill) -> Iterator[str]:
    yield "# " + _literal((thread["name"] or thread["preview"] or "Untitled").partition("\n")[0][:100])
    yield f"Thread `{thread['id']}`, in {_code(thread['cwd'])}."
    if bill.requests:
        cost = bill.cost_text if bill.priced_requests else "not known"
        requests = counted(bill.requests, "request")
        yield f"{bill.tokens:,} tokens in {requests}, with {bill.cached_text} of the input cached. Cost: {cost}."
    for number, stored in enumerate(rollout.fold.history.turns, 1):
        turn = shown_turn(rollout, stored, "full")
        yield f"## Turn {number}" + ("" if turn["status"] == "completed" else f" ({turn['status']})")
        yield from filter(None, map(_block, turn["items"]))
        if turn["error"]:
            yield f"**Error**\n\n{_fenced(turn['error']['message'])}"


def _block(item: ThreadItem) -> str:
    match item["type"]:
        case "userMessage":
            return "**User**\n\n" + "\n\n".join(map(_input, item["content"]))
        case "agentMessage":
            return f"**Assistant**\n\n{_said(item['text'])}"
        case "plan":
            return f"**Plan**\n\n{_said(item['text'])}"
        case "reasoning":
            return _quoted("\n\n".join(item["summary"] or item["content"]))
        case "commandExecution":
            ending = item["status"] if item["exitCode"] is None else f"exit code {item['exitCode']}"
            console = f"$ {item['command']}\n{item['aggregatedOutput'] or ''}"
            return f"**Command** ({ending})\n\n{_fenced(console, 'console')}"
        case "fileChange":
            diffs = (f"{c['kind']['type']} {_code(c['path'])}\n\n{_fenced(c['diff'], 'diff')}" for c in item["changes"])
            return f"**Patch** ({item['status']})\n\n" + "\n\n".join(diffs)
        case "mcpToolCall":
            result = _parts(item["result"].get("content")) if item["result"] else (item["error"] or {}).get("message")
            return _tool(f"{item['server']}.{item['tool']}", item["status"], item["arguments"], str(result or ""))
        case "dynamicToolCall":
            return _tool(item["tool"], item["status"], item["arguments"], _parts(item["contentItems"]))
        case "functionCallOutput":
            return f"**Output of** {_code(item['name'])}\n\n{_fenced(_parts(item['output']))}"
        case "collabAgentToolCall":
            states = (
                f"- {_code(agent)} {state['status']}" + (f": {_literal(state['message'])}" if state["message"] else "")
                for agent, state in item["agentsStates"].items()
            )
            return f"**Sub-agent** ({item['tool']})\n\n{_said(item['prompt'] or '')}\n\n" + "\n".join(states)
        case "subAgentActivity":
            return f"**Sub-agent** ({item['kind']}) {_code(item['agentThreadId'])}"
        case "hookPrompt":
            return "**Hook**\n\n" + "\n\n".join(_said(fragment["text"]) for fragment in item["fragments"])
        case "webSearch":
            return f"**Web search:** {_literal(item['query'])}"
        case "imageView":
            return f"**Viewed** {_code(item['path'])}"
        case "imageGeneration":
            return f"**Generated an image** ({_literal(item['status'])}) {_literal(item['savedPath'] or '')}"
        case "contextCompaction":
            return "*The context was compacted here.*"
        case "enteredReviewMode" | "exitedReviewMode":  # The request and the verdict are messages too.
            return f"*A review {'began' if item['type'] == 'enteredReviewMode' else 'ended'} here.*"


def _tool(name: str, status: str, arguments: object, result: str) -> str:
    return f"**Tool** {_code(name)} ({status})\n\n" + _fenced(f"{to_text(arguments)}\n{result}")


def _parts(content: str | list[Json] | None) -> str:
    if not isinstance(content, list):
        return str(content or "")
    return "\n".join(str(p.get("text") or f"({p.get('type')})") if isinstance(p, dict) else str(p) for p in content)


def _input(part: UserInput) -> str:
    if part["type"] == "text":
        return _said(part["text"])
    return f"*({part['type']}{': ' + _literal(str(part.get('path'))) if 'path' in part else ''})*"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _code(text: str) -> str:
    text = " ".join(text.splitlines())
    ticks = "`" * max([1, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _literal(text: str) -> str:
    """As one line in which no markup acts."""
    return re.sub(r"[\\`*<&]|(?<=\])\(|!(?=\[)", r"\\\g<0>", " ".join(text.split()))


def _quoted(text: str) -> str:
    quote = "\n".join(f"> {line}" for line in _escaped(text).split("\n")) if text else ""
    return quote if _is_inert(quote) else _fenced(text)


def _said(text: str) -> str:
    """Its Markdown is kept, but HTML and images are shown as text. Whatever would still act is shown as code."""
    escaped = _escaped(text)
    return escaped if _is_inert(escaped) else _fenced(text)


def _escaped(text: str) -> str:
    """Code is left as it is, and a fence that was left open is closed."""
    lines = re.split(r"\r\n?|\n", text.rstrip())
    blocks = MarkdownIt("commonmark", {"html": False}).disable("inline").parse("\n".join([*lines, "", _END]))
    code = [block for block in blocks if block.type in ("fence", "code_block")]
    in_code = {number for block in code for number in range(*block.map or (0, 0))}
    for number in set(range(len(lines))) - in_code:
        lines[number] = _INLINE.sub(lambda found: "\\" + found[0] if found["live"] else found[0], lines[number])
    return "\n".join([*lines, blocks[-1].markup] if blocks[-1].type == "fence" else lines)


def _is_inert(markdown: str) -> bool:
    """Whether it runs and fetches nothing, and has no effect on what follows. Viewers differ in having tables."""
    for parser in (_Viewer(), _Viewer().enable("table")):
        definitions: Json = {}
        blocks = parser.parse(f"{markdown}\n\n{_END}", definitions)
        if definitions or [block.content for block in blocks[-2:]] != [_END, ""]:
            return False
        for token in (token for block in blocks for token in (block, *(block.children or ()))):
            if token.type in ("html_block", "html_inline", "image") or token.level >= parser.options["maxNesting"] - 1:
                return False
            if not _HARMLESS_LINK.match(str(token.attrs.get("href", ""))):
                return False
    return True


class _Viewer(MarkdownIt):
    """Reads Markdown as a viewer does that filters nothing."""

    def validateLink(self, url: str) -> bool:
        return True
