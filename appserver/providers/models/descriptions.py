"""Reading what servers say of their models. Each function takes a parsed page, whatever its shape."""

import re
from typing import Any

from appserver.providers.lenient_json import as_count, as_object, as_objects, as_text
from appserver.providers.models.abilities import Facts, parameter_count
from appserver.support.jsons import Json

# Where an entry of `/models` gives a limit. The first that is there counts.
_WINDOWS = (
    "meta.n_ctx",  # llama.cpp, whose `n_ctx_train` is only the ceiling.
    "loaded_context_length",  # LM Studio.
    "max_model_len",  # vLLM.
    "top_provider.context_length",  # OpenRouter.
    "context_length",
    "max_input_tokens",  # Anthropic.
    "context_window",  # Groq.
    "max_context_length",  # Mistral, and LM Studio before it has loaded the model.
)
_OUTPUTS = ("max_tokens", "top_provider.max_completion_tokens", "max_completion_tokens", "max_output_tokens")

_WORKING_WINDOW = 32_768
_LEAST_WINDOW = 8192


def in_listing(entry: Json) -> Facts:
    """An entry of `/models`, or of LM Studio's `/api/v0/models`."""
    return Facts(
        window=_first_count(entry, _WINDOWS),
        max_output=_first_count(entry, _OUTPUTS),
        vision=_first_answer(
            _lists(_at(entry, "architecture.input_modalities"), "image"),
            _at(entry, "capabilities.image_input.supported"),
            _at(entry, "capabilities.vision"),
            {"vlm": True, "llm": False}.get(as_text(entry.get("type"))),
        ),
        tools=_first_answer(
            _lists(entry.get("supported_parameters"), "tools"), _at(entry, "capabilities.function_calling")
        ),
        parameters=as_count(_at(entry, "meta.n_params")) or None,
        server=entry["owned_by"] if entry.get("owned_by") in ("vllm", "llamacpp") else None,
    )


def in_llamacpp_props(props: Any) -> Facts:
    return Facts(
        window=as_count(_at(props, "default_generation_settings.n_ctx")) or None,
        vision=_first_answer(_at(props, "modalities.vision")),
        tools=_first_answer(_at(props, "chat_template_caps.supports_tools")),
    )


def in_ollama_show(shown: Any) -> Facts:
    """The model's own context length is only a ceiling: Ollama runs it with whatever window it was loaded with."""
    capabilities = _at(shown, "capabilities")
    counted = as_count(as_object(_at(shown, "model_info")).get("general.parameter_count"))
    return Facts(
        ceiling=_ollama_number(shown, "context_length") or None,
        vision=_lists(capabilities, "vision"),
        tools=_lists(capabilities, "tools"),
        parameters=counted or parameter_count(as_text(_at(shown, "details.parameter_size"))) or None,
    )


def ollama_loaded_window(running: Any, model: str) -> int | None:
    """From `/api/ps`, which lists only the models that are in memory."""
    for entry in as_objects(_at(running, "models")):
        if any(same_model(as_text(entry.get(key)), model) for key in ("name", "model")):
            return as_count(entry.get("context_length")) or None
    return None


def ollama_window_to_ask_for(shown: Any, loaded: int | None, memory: int | None, model: str = "") -> int:
    """A window to work in. `memory` is the bytes that the server's machine has, if that is known."""
    ceiling = _ollama_number(shown, "context_length")
    # A cloud model takes none of this machine's memory. By such a name, Ollama relays the cloud's page as it is.
    if ceiling and (_at(shown, "remote_host") or model.lower().endswith((":cloud", "-cloud"))):
        return ceiling
    if loaded and loaded >= _WORKING_WINDOW // 2:  # Another size would have the model loaded again.
        return loaded
    window = _WORKING_WINDOW
    while memory and window > _LEAST_WINDOW and window * _cache_bytes_per_token(shown) > memory // 4:
        window //= 2
    own = re.search(r"(?m)^num_ctx\s+(\d{1,9})\s*$", as_text(_at(shown, "parameters")))
    window = max(window, loaded or 0, int(own[1]) if own else 0)
    return min(window, ceiling or window)


def same_model(listed: str, model: str) -> bool:
    """Ollama lists "smol" as "smol:latest", and Anthropic lists an alias with the date of its snapshot."""
    return bool(re.fullmatch(rf"{re.escape(model)}(:latest|-\d{{8}})?", listed, re.IGNORECASE))


def _cache_bytes_per_token(shown: Any) -> int:
    """A key and a value, of two bytes a number, for each head of each layer."""
    heads = _ollama_number(shown, "attention.head_count") or 1
    width = _ollama_number(shown, "attention.key_length") or _ollama_number(shown, "embedding_length") // heads
    cached_heads = _ollama_number(shown, "attention.head_count_kv") or heads
    return 4 * _ollama_number(shown, "block_count") * cached_heads * width


def _ollama_number(shown: Any, name: str) -> int:
    """Each key of `model_info` starts with the name of the model's architecture, which may have dots of its own."""
    info = as_object(_at(shown, "model_info"))
    # Such parts as a vision encoder have the same keys under a longer prefix.
    keys = sorted((key for key in info if key.endswith(f".{name}")), key=len)
    return as_count(info[keys[0]]) if keys and not re.search(r"\.(vision|audio)\.", keys[0]) else 0


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = as_object(value).get(key)
    return value


def _first_count(entry: Json, paths: tuple[str, ...]) -> int | None:
    return next(filter(None, (as_count(_at(entry, path)) for path in paths)), None)


def _first_answer(*answers: Any) -> bool | None:
    return next((answer for answer in answers if isinstance(answer, bool)), None)


def _lists(values: Any, wanted: str) -> bool | None:
    return wanted in values if isinstance(values, list) and values else None
