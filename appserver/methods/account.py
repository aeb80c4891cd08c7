"""Logging in with an API key."""

import anyio.to_thread

from appserver.config.auth_json import forget_key, key_in_environment, refuse_if_forbidden, store_key, stored_key
from appserver.methods.call import Call
from appserver.protocol.account import (
    AccountResponse,
    ApiKeyAccount,
    CancelLoginParams,
    CancelLoginResponse,
    LoginParams,
    RateLimitsResponse,
)
from appserver.protocol.base import Empty, Params
from appserver.protocol.errors import RpcError
from appserver.support.clock import is_thread_id
from appserver.threads.setup import open_provider


async def read(call: Call, params: Params) -> AccountResponse:
    config = call.config()
    provider = open_provider(config, config.values.model_provider)
    needed = provider.config.requires_openai_auth
    known = needed and (stored_key(config.home) or (provider.id == "openai" and key_in_environment(config.caller)))
    return {"account": {"type": "apiKey"} if known else None, "requiresOpenaiAuth": needed}


async def login(call: Call, params: LoginParams) -> ApiKeyAccount:
    if params.type != "apiKey":
        raise RpcError(f"the login type `{params.type[:80]}` is not offered; use `apiKey`")
    config = call.config()
    refuse_if_forbidden(config.values.forced_login_method)
    where = config.values.cli_auth_credentials_store
    await anyio.to_thread.run_sync(store_key, config.home, params.api_key or "", where)
    call.then_broadcast("account/login/completed", loginId=None, success=True, error=None)
    call.then_broadcast("account/updated", authMode="apikey", planType=None)
    return {"type": "apiKey"}


async def cancel_login(call: Call, params: CancelLoginParams) -> CancelLoginResponse:
    """A key is stored at once, so no login is ever pending."""
    if not is_thread_id(params.login_id.lower()):
        raise RpcError(f"invalid login id: {params.login_id[:80]}")
    return {"status": "notFound"}


async def logout(call: Call, params: Params) -> Empty:
    forget_key(call.source.home)
    call.then_broadcast("account/updated", authMode=None, planType=None)
    return {}


async def read_rate_limits(call: Call, params: Params) -> RateLimitsResponse:
    """These windows belong to ChatGPT plans. An API key has none."""
    return {"rateLimits": {"primary": None, "secondary": None}}
