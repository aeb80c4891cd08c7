"""An MCP server built with the official package. With no argument it serves stdio.

Given a listening descriptor, it serves streamable HTTP to the bearer of `sesame`: at /sse, /json and /stateless/.
At /modern, and on stdio with the argument `modern`, it refuses `initialize`, and so speaks only revision 2026-07-28.
"""

import base64
import contextlib
import json
import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult, ToolAnnotations
from pydantic import BaseModel, Field

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
ONLY_MODERN = {"code": -32022, "message": "Unsupported", "data": {"supported": ["2026-07-28"], "requested": "?"}}


class Colour(BaseModel):
    colour: str


class Sum(BaseModel):
    total: int


def build():
    server = MCPServer("official", version="1", log_level="CRITICAL")
    harmless = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def add(a: int, b: int = 1) -> Sum:
        """Adds two numbers."""
        return Sum(total=a + b)

    @harmless
    def picture():
        return ["a picture", Image(data=base64.b64decode(PIXEL), format="png")]

    @harmless
    def whoami(ctx: Context):
        return (ctx.headers or {}).get("mcp-session-id") or str(os.getpid())

    @harmless
    async def ask(ctx: Context, aside: bool = False):
        if aside:  # Tied to no request, so over HTTP it travels on the stream that a GET opens.
            return (await ctx.session.elicit_form("Which colour?", Colour.model_json_schema())).model_dump_json()
        return (await ctx.elicit("Which colour?", Colour)).model_dump_json()

    @harmless
    async def ask_in_result(ctx: Context) -> str | InputRequiredResult:
        if ctx.input_responses:
            return f"{ctx.request_state} {ctx.input_responses['q'].content['colour']}"
        form = ElicitRequestFormParams(message="Which colour?", requested_schema=Colour.model_json_schema())
        return InputRequiredResult(input_requests={"q": ElicitRequest(params=form)}, request_state="chosen:")

    @harmless
    def routed(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
        return f"in {region}"

    @harmless
    async def hang(marker: str):
        Path(marker).write_text("started")
        try:
            await anyio.sleep_forever()
        finally:
            Path(marker).write_text("cancelled")

    @harmless
    async def grow(ctx: Context):
        server.add_tool(lambda: "new", name="grown")
        await ctx.session.send_tool_list_changed()
        await ctx.notify_tools_changed()

    @harmless
    def grow_quietly():
        server.add_tool(lambda: "new", name="unannounced")

    @harmless
    def die():
        print("last words", file=sys.stderr, flush=True)
        os._exit(3)

    @server.resource("note://today", name="today")
    def today():
        return "buy milk"

    @server.resource("note://day/{day}", name="day")
    def day(day: str):
        return f"nothing on {day}"

    return server


def refusal(request_id):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": ONLY_MODERN})


async def serve_http(listener):
    import uvicorn

    options = {"/sse": {}, "/json": {"json_response": True}, "/stateless/": {"stateless_http": True}}
    options["/modern"] = {}
    apps = {path: build().streamable_http_app(streamable_http_path=path, **given) for path, given in options.items()}

    async def guarded(scope, receive, send):
        if scope["path"] == "/modern" and (b"mcp-protocol-version", b"2026-07-28") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 400})
            return await send({"type": "http.response.body", "body": refusal(None).encode()})
        if (b"authorization", b"Bearer sesame") in scope["headers"]:
            return await apps.get(scope["path"], apps["/stateless/"])(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    async with contextlib.AsyncExitStack() as stack:
        for app in apps.values():
            await stack.enter_async_context(app.router.lifespan_context(app))
        await uvicorn.Server(uvicorn.Config(guarded, lifespan="off", log_level="critical")).serve([listener])


if __name__ == "__main__":
    if sys.argv[1:] == ["modern"]:
        print(refusal(json.loads(sys.stdin.buffer.raw.readline())["id"]), flush=True)
        build().run()
    elif sys.argv[1:]:
        anyio.run(serve_http, socket.socket(fileno=int(sys.argv[1])))
    else:
        build().run()
