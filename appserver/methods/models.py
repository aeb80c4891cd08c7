"""Providers, and their models."""

import re

from appserver.config.built_in_providers import BUILT_IN
from appserver.config.thread_settings import usual_model
from appserver.methods.call import Call
from appserver.methods.paging import by_offset
from appserver.protocol.account import (
    GatewayAuth,
    ModelListParams,
    ModelListResponse,
    ProviderCapabilities,
    ProviderListResponse,
    ProviderSummary,
    ServiceTier,
    WireModel,
)
from appserver.protocol.base import Params
from appserver.providers.models.catalog import OPENAI_MODELS, ModelInfo
from appserver.providers.provider import Provider
from appserver.threads.setup import open_provider

EFFORTS = {
    "low": "Thinks briefly, and answers soonest",
    "medium": "Thinks enough for most work",
    "high": "Thinks at length",
    "xhigh": "Thinks at great length",
    "max": "Thinks as long as it can",
}
FAST: ServiceTier = {"id": "priority", "name": "Fast", "description": "Answers sooner, at a higher price"}


async def list_models(call: Call, params: ModelListParams) -> ModelListResponse:
    config = call.config()
    named = params.model_provider
    provider = open_provider(config, config.values.model_provider if named is None else named)
    models = await provider.models()
    chosen = usual_model(provider.id, config) or (models[0].id if models else None)
    if chosen and all(model.id != chosen for model in models):
        models.insert(0, OPENAI_MODELS.get(chosen) or ModelInfo(chosen, chosen))
    page, cursor = by_offset(models, params)
    sighted = await provider.sighted(page)
    return {
        "data": [_to_wire(model, provider, chosen, sees) for model, sees in zip(page, sighted, strict=True)],
        "nextCursor": cursor,
    }


async def list_providers(call: Call, params: Params) -> ProviderListResponse:
    """A built-in provider is listed once there is a sign that it is wanted: a table, its key, or being the default."""
    config = call.config()
    values, required = config.values, config.requirements
    named = {"openai", values.model_provider, *values.model_providers}
    known = {*BUILT_IN, *values.model_providers}
    allowed = (open_provider(config, name) for name in sorted(known) if not required or required.allows_provider(name))
    return {
        "data": [
            _summary(one) for one in allowed if one.id in named or (one.config.env_key and not one.credential_problem())
        ],
        "defaultProviderId": values.model_provider,
        "canChangeDefault": False,  # Both flags offer methods that we do not serve.
    }


async def read_capabilities(call: Call, params: Params) -> ProviderCapabilities:
    config = call.config()
    mode = config.values.web_search
    provider = open_provider(config, config.values.model_provider)
    searches = provider.hosts_web_search or (provider.config.wire_api == "responses" and mode not in (None, "disabled"))
    return {"imageGeneration": False, "webSearch": searches}


def _summary(provider: Provider) -> ProviderSummary:
    config = provider.config
    auth: GatewayAuth = {"mode": "none"}
    in_url = re.search("[@?#]", config.base_url or "")
    others = config.experimental_bearer_token, config.auth, config.http_headers, config.env_http_headers
    if in_url or config.query_params or config.requires_openai_auth or any(others):
        auth = {"mode": "externallyConfigured", "envKey": config.env_key}
    elif config.env_key:
        auth = {"mode": "environmentVariable", "envKey": config.env_key}
    return {
        "id": provider.id,
        "name": config.name or provider.id,
        "baseUrl": None if in_url else config.base_url,
        "canEdit": False,
        "settings": {"type": "openai"} if provider.id == "openai" else {"type": "customGateway", "auth": auth},
    }


def _to_wire(model: ModelInfo, provider: Provider, chosen: str | None, sees: bool) -> WireModel:
    fast = model.id in OPENAI_MODELS and provider.config.wire_api in ("responses", "chat")
    return {
        "id": model.id,
        "model": model.id,
        "displayName": model.display_name,
        "description": f"Served by {provider.config.name or provider.id}.",
        "hidden": False,
        "isDefault": model.id == chosen,
        "defaultReasoningEffort": model.default_effort,
        "supportedReasoningEfforts": [
            {"reasoningEffort": effort, "description": EFFORTS[effort]} for effort in model.efforts
        ],
        "inputModalities": ["text", "image"] if sees else ["text"],
        "serviceTiers": [FAST] if fast else [],
        "additionalSpeedTiers": ["fast"] if fast else [],
    }
