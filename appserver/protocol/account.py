"""Logging in, and what an account gives access to: models, apps, plugins and rate limits."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from appserver.protocol.base import PageParams, Params


class ApiKeyAccount(TypedDict):
    """A login with an API key, the only kind that we offer."""

    type: Literal["apiKey"]


class AccountResponse(TypedDict):
    """Who is logged in, and whether the provider needs anyone to be."""

    account: ApiKeyAccount | None
    requiresOpenaiAuth: bool


class LoginParams(Params):
    """The params of `account/login/start`."""

    type: str
    api_key: str | None = None


class CancelLoginParams(Params):
    """The params of `account/login/cancel`."""

    login_id: str


class CancelLoginResponse(TypedDict):
    """The result of `account/login/cancel`. A login ends at once, so none is ever found."""

    status: Literal["notFound"]


class EffortOption(TypedDict):
    """A reasoning effort that a model takes."""

    reasoningEffort: str
    description: str


class ServiceTier(TypedDict):
    """A tier of speed and price at which a model is served."""

    id: str
    name: str
    description: str


class WireModel(TypedDict):
    """A model as clients are shown it."""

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


class ModelListParams(PageParams):
    """The params of `model/list`. Without a provider, the configured one's models are listed."""

    model_provider: str | None = None


class ModelListResponse(TypedDict):
    """A page of the provider's models."""

    data: list[WireModel]
    nextCursor: str | None


class GatewayAuth(TypedDict):
    """Where a provider's key comes from: nowhere, a variable, or somewhere that a client's form cannot show."""

    mode: Literal["none", "environmentVariable", "externallyConfigured"]
    envKey: NotRequired[str | None]


class ProviderSettings(TypedDict):
    """Every provider but OpenAI counts as a gateway."""

    type: Literal["openai", "customGateway"]
    auth: NotRequired[GatewayAuth]


class ProviderSummary(TypedDict):
    """A provider as clients are shown it. `baseUrl` is null if it may hold a secret."""

    id: str
    name: str
    baseUrl: str | None
    canEdit: bool
    settings: ProviderSettings


class ProviderListResponse(TypedDict):
    """The providers that a thread can be opened with, by id."""

    data: list[ProviderSummary]
    defaultProviderId: str
    canChangeDefault: bool


class ProviderCapabilities(TypedDict):
    """The tools that a provider runs itself."""

    imageGeneration: bool
    webSearch: bool


class AppListResponse(TypedDict):
    """The result of `app/list`, which is always empty."""

    data: list[None]
    nextCursor: None


class PluginListResponse(TypedDict):
    """The result of `plugin/list`, which is always empty."""

    marketplaces: list[None]
    marketplaceLoadErrors: list[None]
    featuredPluginIds: list[str]


class RateLimits(TypedDict):
    """A subscription's rate limits, which an API key does not have."""

    primary: None
    secondary: None


class RateLimitsResponse(TypedDict):
    """The result of `account/rateLimits/read`."""

    rateLimits: RateLimits
