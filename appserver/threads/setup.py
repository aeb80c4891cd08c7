"""What a thread is opened with, worked out and checked before anything is stored."""

from typing import NamedTuple

from appserver.config.layers import Config, ConfigError, ConfigSource
from appserver.config.providers import find_provider
from appserver.config.settings import Settings, absolute_cwd, opening_settings
from appserver.hooks.discovery import Declared
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import OpenParams
from appserver.providers.provider import Provider, make_provider
from appserver.support.jsons import Json


class Setup(NamedTuple):
    config: Config
    settings: Settings
    provider: Provider
    hooks: Declared


def set_up(source: ConfigSource, params: OpenParams, stored: Json) -> Setup:
    """`stored` holds the fields of `Settings` that the thread already has."""
    config = source.load(absolute_cwd(params.cwd or stored.get("cwd") or "."), params.config)
    settings = opening_settings(config, params, stored)
    if settings.provider == stored.get("provider") and not find_provider(config.values, settings.provider):
        raise RpcError(
            f"This chat uses model provider “{settings.provider}”, which is no longer configured. "
            "Add it to config.toml, or resume with another `modelProvider`."
        )
    return Setup(config, settings, open_provider(config, settings.provider), Declared(config))


def open_provider(config: Config, provider_id: str) -> Provider:
    if not (found := find_provider(config.values, provider_id)):
        raise ConfigError(f"Model provider `{provider_id}` not found")
    return make_provider(provider_id, found, config.values, config.home)
