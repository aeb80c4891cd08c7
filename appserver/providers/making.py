"""Choosing the class that serves a configured provider."""

from pathlib import Path

from appserver.config.schema.providers import ProviderConfig
from appserver.config.schema.values import ConfigValues
from appserver.providers.provider import Provider


def make_provider(provider_id: str, config: ProviderConfig, values: ConfigValues, home: Path) -> Provider:
    if config.wire_api != "scripted":
        return Provider(provider_id, config, values, home)
    from appserver.providers.scripted import ScriptedProvider

    return ScriptedProvider(provider_id, config, values, home)
