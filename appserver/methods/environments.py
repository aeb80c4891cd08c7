"""Adding an executor, and asking after one."""

import os

from appserver.config.environments import LOCAL, Environments, add_executor
from appserver.environment.local import LocalEnvironment
from appserver.environment.remote.remote import visiting
from appserver.environment.wire import to_uri
from appserver.methods.call import Call
from appserver.protocol.base import Empty
from appserver.protocol.environments import (
    EnvironmentAddParams,
    EnvironmentIdParams,
    EnvironmentInfoResponse,
    EnvironmentStatusResponse,
)
from appserver.protocol.errors import RpcError
from appserver.support.jsons import without_nulls


async def add(call: Call, params: EnvironmentAddParams) -> Empty:
    """Nothing connects until a thread or a request needs it."""
    table = {
        "id": params.environment_id,
        "url": params.exec_server_url,
        "auth_bearer_token": params.auth_bearer_token,
        "connect_timeout_sec": params.connect_timeout_ms / 1000 if params.connect_timeout_ms else None,
        "websocket_request_id": params.websocket_request_id,
        "skills": params.skills,
    }
    add_executor(call.source, without_nulls(table))
    return {}


async def info(call: Call, params: EnvironmentIdParams) -> EnvironmentInfoResponse:
    Environments.read(call.source).require(params.environment_id)
    cwd: str | None
    if params.environment_id == LOCAL:
        shell, cwd = LocalEnvironment().shell, call.source.caller.folder
    else:
        async with visiting(call.source, params.environment_id) as environment:
            _, greeting = await environment.link.reach()
            shell, cwd = greeting.shell, greeting.cwd
    return {"shell": {"name": os.path.basename(shell), "path": shell}, "cwd": cwd and to_uri(cwd)}


async def status(call: Call, params: EnvironmentIdParams) -> EnvironmentStatusResponse:
    try:
        await info(call, params)
    except RpcError as error:
        return {"status": "unknown", "error": error.message}
    except OSError as error:
        return {"status": "disconnected", "error": str(error)}
    return {"status": "ready"}
