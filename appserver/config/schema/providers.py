"""`[model_providers.<id>]`."""

from typing import Any, Literal

from appserver.config.schema.table import Table
from appserver.protocol.base import Count


class AuthCommand(Table):
    command: str
    args: list[str] = []


class ProviderConfig(Table):
    name: str = ""
    base_url: str | None = None
    wire_api: Literal["responses", "chat", "anthropic", "scripted"] = "responses"
    script: str | None = None
    env_key: str | None = None
    env_key_instructions: str | None = None
    experimental_bearer_token: str | None = None
    auth: AuthCommand | None = None
    requires_openai_auth: bool = False
    query_params: dict[str, str] = {}
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    request_max_retries: Count = 4
    stream_max_retries: Count = 5
    stream_idle_timeout_ms: Count = 300_000
    capabilities: dict[str, Any] = {}
