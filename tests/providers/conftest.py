import os

import pytest

from appserver.config.caller import Caller
from appserver.config.layers import ConfigSource
from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import ProviderConfig
from appserver.threads.setup import make_provider
from tests.harness.apis import APIS
from tests.harness.service import Service


@pytest.fixture
def service():
    with Service() as started:
        yield started
    assert not started.refusals


@pytest.fixture(params=APIS)
def wire_api(request):
    return request.param


@pytest.fixture
def api(wire_api):
    return APIS[wire_api]


@pytest.fixture
def stand_in(connect, serve):
    """Makes a provider, and the stand-in for a vendor that it reaches."""

    def stand_in(answer, wire_api="chat", pages=(), **keys):
        server = serve(answer, pages=pages)
        return connect(wire_api, base_url=f"{server.url}/v1", **keys), server

    return stand_in


@pytest.fixture
async def connect(service, tmp_path, monkeypatch):
    """Makes providers that reach `service`, with none of the machine's keys or proxies."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_API_KEY")) or name.startswith(("CODEX_", "OPENAI_")):
            monkeypatch.delenv(name)
    source = ConfigSource(tmp_path, caller=Caller(os.environ, str(tmp_path)))  # Tests set variables as they go.

    def connect(wire_api="responses", values=None, provider_id="test", **keys):
        config = ProviderConfig(**{"base_url": service.url, "wire_api": wire_api, "request_max_retries": 0} | keys)
        return make_provider(provider_id, config, ConfigValues(**values or {}), source)

    connect.source = source
    async with source.resources.open():
        yield connect
