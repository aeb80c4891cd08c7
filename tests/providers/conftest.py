import os

import pytest

from appserver.config.schema.providers import ProviderConfig
from appserver.config.schema.values import ConfigValues
from appserver.providers import http, provider
from appserver.providers.provider import make_provider
from tests.support.apis import APIS
from tests.support.service import Service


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
async def connect(service, tmp_path, monkeypatch):
    """Makes providers that reach `service`, with none of the machine's keys or proxies."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_API_KEY")) or name.startswith(("CODEX_", "OPENAI_")):
            monkeypatch.delenv(name)
    provider._listings.clear()

    def connect(wire_api="responses", values=None, **keys):
        config = ProviderConfig(**{"base_url": service.url, "wire_api": wire_api, "request_max_retries": 0} | keys)
        return make_provider("test", config, ConfigValues(**values or {}), tmp_path)

    yield connect
    # Connections belong to the event loop that made them, and each test has its own.
    await http.client().aclose()
    http.client.cache_clear()
    http._certificates.cache_clear()
