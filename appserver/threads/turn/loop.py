"""The turn loop: ask the model and run its tools, until neither it nor the user has more."""

import contextlib

from anyio.lowlevel import checkpoint

from appserver.protocol.items import HookPrompt, HookPromptFragment, prompt_text
from appserver.protocol.responses_api import message
from appserver.protocol.turns import WireTurn
from appserver.providers.events import ModelError
from appserver.rollout.format.records import Record, response_item
from appserver.support.clock import new_id
from appserver.threads.turn import standing_instructions
from appserver.threads.turn.bad_replies import find_slip
from appserver.threads.turn.compaction import compact, is_full, is_nearly_full
from appserver.threads.turn.inbox import Screen
from appserver.threads.turn.model_reply import Outcome
from appserver.threads.turn.model_request import schema_waits
from appserver.threads.turn.step import sample
from appserver.threads.turn.token_usage import usable_window
from appserver.threads.turn.tool_calls import finish_unanswered
from appserver.threads.turn.turn import Turn

MAX_STOP_BLOCKS = 25

ABORTED = """\
<turn_aborted>
The user interrupted this turn. Commands that were cut off may have done part of their work.
</turn_aborted>"""
CUT_OFF = "The server was restarted while you were writing. Go on from where your last message broke off."


class RegularTurn(Turn):
    """A turn in the thread's own conversation. It alone can be steered, and works on the thread's goal."""

    kind = "regular"
    resumable = True
    _briefed = False
    _assumed_window = 0  # When the prompt was put in its place.

    async def work(self) -> None:
        progress = self.progress
        model_is_due = await (self._go_on() if progress.opened else self._open())
        while model_is_due:
            if self.leaving:
                self.interrupt(cause="shutdown")
                await checkpoint()
            if news := self.state.command_news():
                self.remember(*news)
            self.state.forget_told_commands()
            model_is_due = await step(self)
            model_is_due |= deliver_background(self)
            if not (model_is_due or self.inbox.waiting):
                model_is_due = await self._wind_down()
            going_on = model_is_due or bool(self.inbox.waiting)
            if compacting := going_on and is_full(self):
                await compact(self, "auto")
            # After a compaction, send one request without the waiting input, so that the model resumes its work.
            # Never do so twice in a row.
            progress.holding_input = compacting and model_is_due and not progress.holding_input
            if not progress.holding_input:
                model_is_due |= await self._admit()
        self._notify()

    def opening(self) -> list[Record] | None:
        self._assumed_window = usable_window(self)
        self._briefed = not (is_full(self) or self.state.hooks.may_precede_prompt)
        return standing_instructions.news(self) if self._briefed else None

    async def may_ask_model(self) -> bool:
        return await start_session(self)

    def conclude(self, ended: WireTurn) -> list[Record]:
        self.goals.conclude(ended, self.progress.worked)
        stopped = ended["status"] == "interrupted" and not self.will_go_on
        return [response_item(message("user", ABORTED))] if stopped else []

    @property
    def screen(self) -> Screen:
        return lambda text: self.hook("UserPromptSubmit", prompt=text)

    async def _open(self) -> bool:
        """Everything up to and including the prompt. False if a hook has ended the turn."""
        if not self._briefed:
            await self.provider.learn(self.settings.model)
            if is_full(self):
                await compact(self, "auto")
            self.context.append(*standing_instructions.news(self))
        if not await start_session(self):
            await self.inbox.drop_prompts()
            return False
        deliver_background(self)
        if not await self._admit():
            return False
        await self.provider.learn(self.settings.model)
        # The window may be smaller than was assumed, and a model's server that is sent too much may drop history.
        if usable_window(self) < self._assumed_window and is_full(self):
            await compact(self, "auto")
        await self.servers.wait_briefly()
        self.progress.opened = True
        return True

    async def _go_on(self) -> bool:
        """For a turn that was cut off: the calls that have no output come before the next request."""
        await checkpoint()
        await self.provider.learn(self.settings.model)
        await self.servers.wait_briefly()
        if self.progress.answer:  # The model had finished.
            return await self._admit() or await self._wind_down()
        await finish_unanswered(self)
        context = await self.context.context(self.settings.provider)
        if context and context[-1].decode().get("role") == "assistant":
            self.brief([CUT_OFF])
        if is_full(self):
            await compact(self, "auto")
        self.context.append(*standing_instructions.news(self))
        await self._admit()
        return True

    async def _admit(self) -> bool:
        if self.newly_restricted:
            self.newly_restricted = False
            self.context.append(*standing_instructions.news(self))
        admitted = await self.inbox.admit()
        if messages := [given.message for given in admitted if given.message]:
            self.progress.prompts += [prompt_text(item["content"]) for item in messages]
            self.progress.shaping = False
            self.repeats.clear()
        return bool(admitted)

    def _notify(self) -> None:
        """Start the user's `notify` program. That comes before `turn/completed`, on which a script may exit."""
        header = self.state.rollout.header
        if self.config.values.notify and self.progress.worked and not header.parent_id:
            from appserver.hooks.notify import start_notify

            place = header.id, self.id, self.settings.cwd, header.originator
            if warning := start_notify(self.config, *place, self.progress.prompts, self.progress.answer_text):
                self.publisher.warn(warning)

    async def _wind_down(self) -> bool:
        """The model is done. True if it has slipped, or a hook says otherwise."""
        progress = self.progress
        if progress.prompts and (slip := await find_slip(self)):
            if slip.unshaped and schema_waits(self):
                progress.shaping = True
            elif progress.corrected:
                raise ModelError(slip.error)
            else:
                progress.corrected = True
            progress.answer = None
            self.brief([slip.note])
            return True
        progress.shaping = False
        if await sent_back_to_work(self, progress.stop_blocks):
            progress.stop_blocks += 1
            return True
        if is_nearly_full(self) and not self.inbox.waiting:
            with contextlib.suppress(ModelError):  # The work is done, and the next turn can try again.
                await compact(self, "auto")
        return False


async def step(turn: Turn) -> bool:
    """One response and its tools, with a compaction first if the provider says that the context is full."""
    if not await turn.may_ask_model():
        return False
    turn.take_up_changes()
    try:
        return advance(turn, await sample(turn))
    except ModelError as refusal:
        if not refusal.context_full:
            raise
        turn.budget.check()
        try:
            await compact(turn, "auto", overflowed=True)
        except ModelError:
            raise refusal from None
    return await turn.may_ask_model() and advance(turn, await sample(turn))


def advance(turn: Turn, outcome: Outcome) -> bool:
    """True if the model is due another request."""
    turn.progress.answer = outcome.answer or turn.progress.answer
    turn.progress.worked |= outcome.worked
    turn.progress.called |= outcome.model_is_due
    turn.progress.silent = not outcome.worked
    turn.progress.corrected &= not (outcome.worked and outcome.model_is_due)
    return outcome.model_is_due


async def start_session(turn: Turn) -> bool:
    """Run the hooks for a context that is new: just loaded, compacted or reverted. False if one stops the turn."""
    state = turn.state
    while state.start_sources:
        if state.rollout.header.parent_id:
            verdict = await turn.hook("SubagentStart")
        else:
            verdict = await turn.hook("SessionStart", source=state.start_sources[0])
        del state.start_sources[0]
        turn.brief(verdict.context)
        if verdict.stopped:
            return False
    return True


def deliver_background(turn: Turn) -> bool:
    """Pass on what asynchronous hooks have come back with. True if any of it was for the model."""
    finished = turn.state.hooks.take_finished()
    for warning in filter(None, (outcome.warning for outcome in finished)):
        turn.state.warn(warning)
    turn.brief(context := [outcome.context for outcome in finished if outcome.context])
    return bool(context)


async def sent_back_to_work(turn: Turn, blocks: int) -> bool:
    """`blocks` is how often that has happened in this turn."""
    fields = {"last_assistant_message": turn.progress.answer_text, "stop_hook_active": blocks > 0}
    if turn.state.rollout.header.parent_id:
        verdict = await turn.hook("SubagentStop", **fields, agent_transcript_path=turn.state.transcript_path)
    else:
        verdict = await turn.hook("Stop", **fields)
    if verdict.stopped or not verdict.blocked:
        return False
    if blocks == MAX_STOP_BLOCKS:
        turn.state.warn(f"Stop hooks have blocked {MAX_STOP_BLOCKS} times, so the turn ends here.")
        return False
    item: HookPrompt = {"type": "hookPrompt", "id": new_id(), "fragments": verdict.reasons}
    turn.publisher.show(item, response_item(message("user", *map(_tagged, verdict.reasons))))
    return True


def _tagged(reason: HookPromptFragment) -> str:
    from html import escape

    return f'<hook_prompt hook_run_id="{escape(reason["hookRunId"])}">{escape(reason["text"], False)}</hook_prompt>'
