"""Logging in, and what an account gives access to: models, apps, plugins and rate limits."""

from typing import Literal, TypedDict

from appserver.protocol.base import Params


class ApiKeyAccount(TypedDict):
    type: Literal["apiKey"]


class AccountResponse(TypedDict):
    account: ApiKeyAccount | None
    requiresOpenaiAuth: bool


class LoginParams(Params):
    type: str
    api_key: str | None = None


class CancelLoginParams(Params):
    login_id: str


class CancelLoginResponse(TypedDict):
    status: Literal["notFound"]


class EffortOption(TypedDict):
    reasoningEffort: str
    description: str


class ServiceTier(TypedDict):
    id: str
    name: str
    description: str


class Model(TypedDict):
    id: str
    model: str
    displayName: str
    description: str
    hidden: bool
    isDefault: bool
    defaultReasoningEffort: str
    supportedReasoningEfforts: list[EffortOption]
    inputModalities: list[str]
    serviceTiers: list[ServiceTier]
    additionalSpeedTiers: list[str]


class ModelListResponse(TypedDict):
    data: list[Model]
    nextCursor: str | None


class ProviderCapabilities(TypedDict):
    imageGeneration: bool
    webSearch: bool


class AppListResponse(TypedDict):
    data: list[None]
    nextCursor: None


class PluginListResponse(TypedDict):
    marketplaces: list[None]
    marketplaceLoadErrors: list[None]
    featuredPluginIds: list[str]


class RateLimits(TypedDict):
    primary: None
    secondary: None


class RateLimitsResponse(TypedDict):
    rateLimits: RateLimits
