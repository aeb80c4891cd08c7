"""Final answers that are no answer. Models often do better when they are told."""

import re
from typing import NamedTuple

from appserver.support.jsons import Json, loads, to_text
from appserver.support.tasks import in_worker
from appserver.support.text import cut_middle
from appserver.threads.turn.turn import Turn

SHOWN_MISFIT = 400  # Bytes.

_MAY_HOLD_A_CALL = re.compile(r'"name"|<tool_call>|<function|<invoke |\[TOOL_CALLS]')

CALL_AS_TEXT = """\
You wrote a tool call as text, so it did not run. Make it as a real tool call, with its tags, or answer in words."""
# Ollama answers with nothing when it cannot parse the model's call.
NO_ANSWER = """\
Your answer was empty, or was a tool call in broken JSON. Go on with the user's task: call a tool, with each \
string in double quotes and the quotes inside it escaped, or answer in words."""
ENDLESS = "Your reply repeated the same words without end, and was dropped. Take the next step, and be brief."
SHAPE = "Give your final answer now, as JSON that fits this schema, with no other text and no code block:\n{schema}"


class Slip(NamedTuple):
    """The model is told `note`, and asked again. If it slips twice running, the turn fails with `error`."""

    note: str
    error: str
    unshaped: bool = False  # The answer does not fit the output schema.


async def find_slip(turn: Turn) -> Slip | None:
    answer, schema = turn.progress.answer_text or "", turn.options.output_schema
    if turn.provider.scripted:
        return None
    if turn.progress.silent:
        error = "The model gave an empty answer twice. Its context may be too small for the prompt."
        return Slip(NO_ANSWER, error)
    if schema is not None:
        try:
            misfit = await in_worker(_misfit, answer, schema)
        except Exception as error:  # Providers take schemas that the library cannot read, as with `\p{L}` in a pattern.
            turn.publisher.warn(f"The answer could not be checked against `outputSchema`: {str(error)[:SHOWN_MISFIT]}")
            return None
        if not misfit:
            return None
        if not await _is_call(turn, answer):
            note = f"Your answer does not fit: {misfit}\n{SHAPE.format(schema=to_text(schema))}"
            return Slip(note, f"The answer does not fit `outputSchema`, even at the second try: {misfit}", True)
    if await _is_call(turn, answer):
        return Slip(CALL_AS_TEXT, "The model twice wrote a tool call as text, in a way that could not be run.")
    return None


async def _is_call(turn: Turn, answer: str) -> bool:
    if not _MAY_HOLD_A_CALL.search(answer):
        return False
    from appserver.providers.apis.tags_in_text import is_written_call

    # A code block with nothing around it is how some models call. If it comes again, it is meant as a quotation.
    text = answer if turn.progress.corrected else unfenced(answer)
    return is_written_call(text, await turn.context.context(turn.settings.provider))


def unfenced(text: str) -> str:
    block = re.fullmatch(r"```\w*\s(.*)```", text.strip(), re.DOTALL)
    return block[1] if block else text


def _misfit(answer: str, schema: Json) -> str | None:
    try:
        value = loads(answer.encode())
    except ValueError:
        return "it is not JSON"
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    # With a registry of our own, the library fetches no `$ref` from the network.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    error = exceptions.best_match(validator.iter_errors(value))
    return cut_middle(f"{error.json_path}: {error.message}", SHOWN_MISFIT, "…") if error else None
