"""A home that is shared with the reference: `config.toml` serves both, and `appserver/config.toml` only us."""

import re
from pathlib import Path

from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.table import lookup
from appserver.support.jsons import Json

# What a client saves when its user picks a model.
MODEL_CHOICE = ("model", "model_provider", "model_reasoning_effort", "service_tier", "review_model")
_OPENAI_MODEL = r"gpt-(?!oss)|o\d+(-|$)|codex-|chatgpt-"  # Anyone may serve gpt-oss.


def without_foreign_models(values: ConfigValues, tables: dict[Path, Json], own: Path) -> tuple[ConfigValues, list[str]]:
    """Unset OpenAI's models that were not meant for the provider that our own file chose. `tables` is weakest first."""
    provider = values.model_provider
    if provider == "openai" or tables.get(own, {}).get("model_provider") != provider:
        return values, []
    if (custom := values.model_providers.get(provider)) and (custom.name == "OpenAI" or custom.requires_openai_auth):
        return values, []
    weaker = list(tables)[: list(tables).index(own)]
    if any(tables[path].get("model_provider") == provider for path in weaker):
        return values, []

    warnings = []

    def is_foreign(*keys: str) -> bool:
        path = next((path for path in reversed(tables) if lookup(tables[path], keys) is not None), own)
        model = str(lookup(tables[path], keys))
        if path not in weaker or not re.match(_OPENAI_MODEL, model):
            return False
        warnings.append(
            f"`{'.'.join(keys)}` in {path} is OpenAI's {model}, so it is not sent to `{provider}`, "
            f"and the default is used. To choose a model, set `{'.'.join(keys)}` in {own}"
        )
        return True

    changes: Json = {key: None for key in ("model", "review_model") if is_foreign(key)}
    if values.agents and is_foreign("agents", "default_subagent_model"):
        changes["agents"] = values.agents.model_copy(update={"default_subagent_model": None})
    return values.model_copy(update=changes), warnings


def decides(own_table: Json, key: str) -> bool:
    """Whether a client's choice for this key has to be saved in our own file to take effect."""
    return key in MODEL_CHOICE and (key in own_table or "model_provider" in own_table)
