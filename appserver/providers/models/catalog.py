"""What is known about models: OpenAI's by name, and any provider's from the list that it serves."""

import re
from typing import Any, NamedTuple

from appserver.providers.lenient_json import as_object, as_objects, as_text
from appserver.providers.models.abilities import UNKNOWN, Facts
from appserver.providers.models.descriptions import in_listing, same_model

USUAL_WINDOW = 272_000

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
# A provider's list also has models that cannot hold a conversation.
_OTHER_USES = r"embed|rerank|moderation|whisper|transcribe|tts|audio|realtime|dall-e|gpt-image|^sora|^babbage|^davinci"


class ModelInfo(NamedTuple):
    """A model as `model/list` shows it."""

    id: str
    display_name: str
    efforts: tuple[str, ...] = ()
    default_effort: str = "medium"
    facts: Facts = UNKNOWN
    window: int = USUAL_WINDOW  # At OpenAI. A gateway may allow less, so it counts as a guess.
    ultra: str = "max"  # What stands in for the effort "ultra", which clients offer and no API takes.


OPENAI_MODELS = {
    model.id: model
    for model in (
        ModelInfo("gpt-6.3-astra", "GPT-6.3 Astra", _EFFORTS, "low", ultra="xhigh"),
        ModelInfo("gpt-6.2-sol", "GPT-6.2 Sol", _EFFORTS, "low", window=500_000, ultra="xhigh"),
        ModelInfo("gpt-6.2-astra", "GPT-6.2 Astra", _EFFORTS, "low", ultra="xhigh"),
        ModelInfo("gpt-6.1-terra", "GPT-6.1 Terra", _EFFORTS, "low", window=500_000, ultra="xhigh"),
        ModelInfo("gpt-6.1-sol", "GPT-6.1 Sol", _EFFORTS, "low", window=500_000, ultra="xhigh"),
        ModelInfo("gpt-6-astra", "GPT-6 Astra", _EFFORTS, "low", ultra="xhigh"),
        ModelInfo("gpt-6-sol", "GPT-6 Sol", _EFFORTS),
        ModelInfo("gpt-6-luna", "GPT-6 Luna", _EFFORTS),
        ModelInfo("gpt-5.6-sol", "GPT-5.6 Sol", _EFFORTS, "low"),
        ModelInfo("gpt-5.6-terra", "GPT-5.6 Terra", _EFFORTS),
        ModelInfo("gpt-5.6-luna", "GPT-5.6 Luna", _EFFORTS),
        ModelInfo("gpt-5.5", "GPT-5.5", _EFFORTS[:-1], ultra="xhigh"),
    )
}


def guessed_window(model: str) -> int:
    """Too high a guess costs one refused request, after which the thread is compacted."""
    if model in OPENAI_MODELS:
        return OPENAI_MODELS[model].window
    return 200_000 if "claude-" in model else USUAL_WINDOW


def sent_effort(model: str, effort: str | None) -> str | None:
    """Clients offer two efforts that are the reference's own ways of working, and no levels of any API."""
    known = OPENAI_MODELS.get(model)
    if effort == "ultra":
        return known.ultra if known else "max"
    if effort == "persistent":  # The reference sends this word for it, which only that model is known to take.
        return "disabled" if model == "gpt-6.3-astra" else None
    return effort


def is_known(model: str) -> bool:
    return model in OPENAI_MODELS


def listed_models(answer: Any) -> list[ModelInfo]:
    """The models in an answer to `GET /models`, with those that we know first."""
    found = {}
    for entry in as_objects(answer if isinstance(answer, list) else as_object(answer).get("data")):
        if (name := as_text(entry.get("id"))) and not re.search(_OTHER_USES, name):
            levels = as_object(as_object(entry.get("capabilities")).get("effort"))
            efforts = tuple(effort for effort in _EFFORTS if as_object(levels.get(effort)).get("supported"))
            shown = as_text(entry.get("display_name") or entry.get("name")) or name
            found[name] = ModelInfo(name, shown, efforts, facts=in_listing(entry))
    known = [model for model in OPENAI_MODELS.values() if model.id in found]
    return known + [model for model in found.values() if not is_known(model.id)]


def find_model(listed: list[ModelInfo], model: str) -> ModelInfo | None:
    """OpenRouter takes variants that it does not list, such as "vendor/model:nitro"."""
    for name in model, model.partition(":")[0]:
        if found := next((info for info in listed if same_model(info.id, name)), None):
            return found
    return None
