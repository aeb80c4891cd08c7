"""When and how the model's context is shrunk. The visible history stays whole, and a failure changes nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import anyio.lowlevel

from appserver.protocol.items import ContextCompaction
from appserver.protocol.responses_api import COMPACTIONS, OUTPUT_OF, REQUIRED, ContextItem, fault_in, message, text_of
from appserver.providers.events import ModelError, Request
from appserver.rollout.format import message_markers
from appserver.rollout.format.records import Record
from appserver.support.clock import new_id
from appserver.support.jsons import Json, dumps
from appserver.support.text import BYTES_PER_TOKEN, cut_middle, tokens
from appserver.threads.turn.bad_replies import unfenced
from appserver.threads.turn.model_request import build_request, consult, count_aside
from appserver.threads.turn.standing_instructions import briefing
from appserver.threads.turn.token_usage import announce_usage, count_context, usable_window, window
from appserver.threads.turn.tracing import request_span
from appserver.threads.turn.turn import Turn

LOCAL_PROMPT_TOKENS = 20_000
REMOTE_PROMPT_TOKENS = 64_000
LEAST_PROMPT_TOKENS = 300
REMOTE_RETRIES = 2
CRAMPED = 0.8  # Of the window. A compaction that leaves more is not repeated until the context has grown.
LEAST_GROWTH = 500  # Tokens that a context must have gained, to be compacted again after that did little good.
SHOWN_COMMAND = 300  # Bytes.
TOO_LONG = "This output was dropped, as it did not fit in the context."

Trigger = Literal["manual", "auto"]

SUMMARISE = """\
Your context is about to be replaced by a summary, from which you will have to carry on. Write that summary now: the \
task and its constraints, what is done, what was decided and why, what comes next, and the exact paths, names, \
commands and errors that you will need. Be brief about the rest."""
SUMMARY_PREAMBLE = f"{message_markers.SUMMARY} Go on from it without redoing work:"
SUMMARY_AS_CALL = "That was a tool call, and no tool can be called now. Write the summary, in plain words."
STILL_OPEN = "<still_open>\n{lines}\n</still_open>"
_NOT_PROMPTS = (*message_markers.REFERENCE_NOTES, *message_markers.OUR_NOTES, SUMMARY_PREAMBLE)


class CompactionTurn(Turn):
    """A compaction that a client asked for."""

    kind = "compact"

    async def work(self) -> None:
        await compact(self)


def token_limit(turn: Turn) -> int:
    given, whole = turn.config.values.model_auto_compact_token_limit, window(turn)
    return min(whole * 9 // 10, whole if given is None else given)


def is_full(turn: Turn) -> bool:
    context = turn.context.fold.context
    skipped = context.prefix if turn.config.values.model_auto_compact_token_limit_scope == "body_after_prefix" else 0
    full = context.used > 0 and (context.used - skipped >= token_limit(turn) or context.used >= usable_window(turn))
    return full and _worth_compacting(turn)


def is_nearly_full(turn: Turn) -> bool:
    """Whether to compact once the turn's work is done, so that the next prompt need not wait for it."""
    percent = turn.config.values.model_post_turn_compact_threshold_percent
    past_threshold = turn.context.fold.context.used * 100 >= usable_window(turn) * percent
    return percent > 0 and (is_full(turn) or (past_threshold and _worth_compacting(turn)))


def _worth_compacting(turn: Turn) -> bool:
    """What one compaction could not free the next cannot either, so that waits until there is more."""
    context = turn.context.fold.context
    growth = context.used - context.prefix if context.prefix else 0
    return not turn.state.cramped or growth >= max(LEAST_GROWTH, token_limit(turn) // 8)


async def compact(turn: Turn, trigger: Trigger = "manual", overflowed: bool = False) -> None:
    """Raises ModelError. The item then stays open, because clients read its completion as success."""
    turn.budget.check()
    await _consult_hooks(turn, "PreCompact", trigger)
    item: ContextCompaction = {"type": "contextCompaction", "id": new_id()}
    turn.publisher.start(item)
    request = await build_request(turn)
    room = _room_for_prompts(turn, request, overflowed)
    summary = ""
    if not turn.provider.remote_compaction:
        history = await _summarise(turn, request)
        summary = text_of(history[0]["content"])
        history[:0] = kept_prompts(request.context, min(LOCAL_PROMPT_TOKENS, room), whole=False)
    else:
        history = await _compact_remotely(turn, request, min(REMOTE_PROMPT_TOKENS, room))

    messages, told = briefing(turn)
    history = _with_briefing(history, [*messages, *_still_open(turn)])
    # With a `window_number`, the reference would not rewind past this record at a revert of ours.
    compacted = Record("compacted", {"message": summary, "replacement_history": history})
    turn.context.append(compacted, Record("appserver_briefing", told))
    held = turn.context.fold.context.used + tokens(len(request.instructions))
    count_context(turn, held)
    announce_usage(turn)
    turn.publisher.complete(item)
    if turn.context is turn.state.rollout:
        turn.state.restart_session("compact")
        _note_if_cramped(turn, held + tokens(len(dumps(request.tools))))
    await _consult_hooks(turn, "PostCompact", trigger)


def _note_if_cramped(turn: Turn, held: int) -> None:
    """`held` is all that the next request will carry."""
    items = turn.context.fold.context.used - tokens(len(turn.instructions))
    cramped = held >= usable_window(turn) * CRAMPED or items >= token_limit(turn)
    if cramped and not turn.state.cramped:
        turn.publisher.warn(
            f"Compaction freed little: instructions, tools and the summary alone take about {held} tokens of the "
            "context. Shorten AGENTS.md, switch off tools or skills, or use a larger context window."
        )
    turn.state.cramped = cramped


def _room_for_prompts(turn: Turn, request: Request, overflowed: bool) -> int:
    """Half of what the instructions and tools leave, or a small window would be full again at once."""
    room = token_limit(turn) - tokens(len(request.instructions) + len(dumps(request.tools)))
    if overflowed:  # The window is smaller than what was refused, whatever we took it to be.
        room = min(room, _size(request.context))
    return max(room // 2, LEAST_PROMPT_TOKENS)


async def _consult_hooks(turn: Turn, event: str, trigger: Trigger) -> None:
    if (await turn.hook(event, trigger=trigger)).stopped:
        turn.interrupt()
        await anyio.lowlevel.checkpoint()


async def _summarise(turn: Turn, request: Request) -> list[Json]:
    own = turn.config.values.compact_prompt or turn.config.file_text("experimental_compact_prompt_file") or ""
    asking = ContextItem.of(message("user", own.strip() or SUMMARISE))
    from appserver.providers.apis.tags_in_text import is_written_call

    context, questions = request.context, [asking]
    while True:
        try:
            answer = await consult(turn, replace(request, context=[*context, *questions], tools=(), output_schema=None))
        except ModelError as error:
            if not (error.context_full and context):
                raise
            context = _without_oldest(context)
            continue
        texts = [text_of(item["content"]) for item in answer.items if item["type"] == "message"]
        summary = texts[-1] if texts else ""
        # Without tools, past calls are sent as labelled text, which a model may imitate.
        written = is_written_call(unfenced(summary)) or summary.lstrip().startswith("[Called the tool ")
        if not (written or any(item["type"] in OUTPUT_OF for item in answer.items)):
            break
        if len(questions) > 1:
            raise ModelError("Compaction failed: the model gave a tool call for a summary. The context is unchanged.")
        questions.append(ContextItem.of(message("user", SUMMARY_AS_CALL)))
    if not summary.strip():
        raise ModelError("Compaction failed: the model gave an empty summary. The context is unchanged.")
    return [message("user", f"{SUMMARY_PREAMBLE}\n{summary}")]


def _still_open(turn: Turn) -> list[Json]:
    """The model needs these ids to go on, and a summary cannot be trusted to keep them."""
    sessions = turn.state.tool_state.sessions.values()
    lines = [
        f"- Command with session ID {session.id}: {cut_middle(session.script, SHOWN_COMMAND, '…')}"
        for session in sessions
        if not session.exited.is_set()
    ]
    if agents := turn.others.agents(turn):
        lines += [
            f"- Sub-agent {child.id} ({child.nickname}): {agents.state(child.id)['status']}" for child in agents.open()
        ]
    return [message("developer", STILL_OPEN.format(lines="\n".join(lines)))] if lines else []


async def _compact_remotely(turn: Turn, request: Request, budget: int) -> list[Json]:
    context = list(request.context)
    for position in reversed(range(len(context))):
        if _size(context) <= usable_window(turn) or not context[position].type.endswith("call_output"):
            break
        context[position] = ContextItem.of(context[position].decode() | {"output": TOO_LONG})
    try:
        if not turn.config.values.feature("remote_compaction_v2"):
            turn.budget.begin_request(turn.settings.provider, turn.settings.model)
            with request_span(turn) as traced:
                output, traced.usage = await turn.provider.compacted(replace(request, context=context))
            count_aside(turn, traced.usage)
            return _new_history(output)
        context.append(ContextItem.of({"type": "compaction_trigger"}))
        answer = await consult(turn, replace(request, context=context, output_schema=None), REMOTE_RETRIES)
        found = [item for item in answer.items if item["type"] in COMPACTIONS]
        if len(found) != 1 or not _has_content(found[0]):
            raise ModelError(f"expected exactly one compaction item with content, but got {len(found)}")
    except ModelError as error:
        raise ModelError(f"Remote compaction failed: {error.message}", error.info) from None
    return [*kept_prompts(request.context, budget, whole=True), {"id": f"cmp_{new_id()}"} | found[0]]


def _new_history(output: list[Json]) -> list[Json]:
    """The standing instructions in it are left out, as they are told afresh."""
    known = [item for item in output if item["type"] in REQUIRED and not fault_in(item)]
    history = [item for item in known if item.get("role") in (None, "assistant") or is_prompt(item, whole=True)]
    if not history or not all(_has_content(item) for item in output if item["type"] in COMPACTIONS):
        raise ModelError("its output holds nothing to go on from")
    return history


def _has_content(compaction: Json) -> bool:
    return isinstance(content := compaction.get("encrypted_content"), str) and bool(content)


def _size(context: Sequence[ContextItem]) -> int:
    return sum(item.tokens for item in context)


def is_prompt(item: Json, whole: bool) -> bool:
    if item["type"] != "message" or item["role"] != "user":
        return False
    text = text_of(item["content"])
    return not text.startswith(_NOT_PROMPTS) and (
        whole or not (text.startswith(message_markers.HOOK_PROMPT) or not text)
    )


def kept_prompts(context: Sequence[ContextItem], budget: int, whole: bool) -> list[Json]:
    """The newest prompts that fit in so many tokens, oldest first. Unless `whole`, only the user's text is kept."""
    kept = []
    for item in (encoded.decode() for encoded in reversed(context) if encoded.type == "message"):
        if not is_prompt(item, whole):
            continue
        text = "\n".join(part["text"] for part in item["content"] if part.get("text"))
        prompt = item if whole else message("user", text)
        if (cost := ContextItem.of(prompt).tokens) > budget:
            if text and budget:
                kept.append(message("user", cut_middle(text, budget * BYTES_PER_TOKEN)))
            break
        kept.append(prompt)
        budget -= cost
    return kept[::-1]


def _with_briefing(history: list[Json], briefing: list[Json]) -> list[Json]:
    """Models look for their standing instructions just before the last prompt."""
    position = max((n for n, item in enumerate(history) if is_prompt(item, whole=True)), default=0)
    return [*history[:position], *briefing, *history[position:]]


def _without_oldest(context: Sequence[ContextItem]) -> list[ContextItem]:
    """Drop a fifth of the tokens, and the outputs of the calls among them. An item at a time would take too long."""
    goal = sum(item.tokens for item in context) // 5
    start = 0
    while start < len(context) and goal >= 0:
        goal -= context[start].tokens
        start += 1
    gone = {item.decode()["call_id"] for item in context[:start] if item.type in OUTPUT_OF}
    kept = []
    for item in context[start:]:
        if gone and item.type in OUTPUT_OF.values() and (call_id := item.decode().get("call_id")) in gone:
            gone.remove(call_id)
        else:
            kept.append(item)
    return kept
