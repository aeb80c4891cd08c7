"""What a model can do: what its server has said of it, with the user's settings above that and guesses below."""

import re
from typing import NamedTuple

from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.support.jsons import without_nulls

SMALL_WINDOW = 16_000
SMALL_PARAMETERS = 10e9

_OPENAI_NAME = re.compile(r"(?i)(^|/)(gpt-\d|o\d($|-)|codex-)")  # The open-weight gpt-oss is not among them.
_SIZE = re.compile(r"(?i)(?<![a-z\d.])(?:(\d+)x|e)?(\d+(?:\.\d+)?)([bm])(?![a-z\d])")


class Facts(NamedTuple):
    """What a server has said of one model, in a description or in a refusal. None is unknown."""

    window: int | None = None
    ceiling: int | None = None  # The most that the server can be made to take. It overrules even the configured window.
    native_window: int | None = None  # If Ollama's own API is there, the window to ask it for.
    max_output: int | None = None
    vision: bool | None = None
    tools: bool | None = None
    parameters: float | None = None
    server: str | None = None  # The kind of server, if its pages showed it.

    def with_news(self, news: "Facts") -> "Facts":
        return self._replace(**without_nulls(news._asdict()))


UNKNOWN = Facts()


class Abilities(NamedTuple):
    """What a turn may count on from its model."""

    window: int
    max_output: int | None
    vision: bool
    tools: bool
    openai: bool  # One of OpenAI's models, which are trained on `apply_patch`.
    small: bool  # It does better with a short prompt and few tools.
    guessed: bool = False  # Neither the settings nor the server's pages gave the window.


def abilities_of(model: str, facts: Facts, values: ConfigValues, guess: int) -> Abilities:
    """`guess` is the window to assume if nobody gives one."""
    given = values.model_context_window or facts.native_window or facts.window
    window = given or guess
    window = min(window, facts.ceiling or window)
    parameters = facts.parameters or parameter_count(model)
    return Abilities(
        window=window,
        max_output=values.model_max_output_tokens or facts.max_output,
        vision=facts.vision is not False,
        tools=facts.tools is not False,
        openai=is_openai_model(model),
        small=window < SMALL_WINDOW or 0 < parameters < SMALL_PARAMETERS,
        guessed=not given,
    )


def is_openai_model(model: str) -> bool:
    return bool(_OPENAI_NAME.search(model))


def parameter_count(label: str) -> float:
    """The size in a label such as "qwen3:8b", "mixtral-8x7b" or "134.52M", or 0 if it has none."""
    counts = [
        int(experts or 1) * float(number) * (1e9 if unit in "bB" else 1e6)
        for experts, number, unit in _SIZE.findall(label)
        if unit in "bB" or float(number) > 50  # The "1m" in a name is a window of a million tokens.
    ]
    return max(counts, default=0)
