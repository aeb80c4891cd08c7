"""An MCP server built with the official package. With no argument it serves stdio.

Given a listening descriptor, it serves streamable HTTP to the bearer of `sesame`: at /sse, /json and /stateless/.
"""

import contextlib
import os
import socket
import sys
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ToolAnnotations
from pydantic import BaseModel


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
        return ["a picture", Image(data=b"\x89PNG\r\n\x1a\n", format="png")]

    @harmless
    def whoami(ctx: Context):
        return (ctx.headers or {}).get("mcp-session-id") or str(os.getpid())

    @harmless
    async def ask(ctx: Context, aside: bool = False):
        if aside:  # Tied to no request, so over HTTP it travels on the stream that a GET opens.
            return (await ctx.session.elicit_form("Which colour?", Colour.model_json_schema())).model_dump_json()
        return (await ctx.elicit("Which colour?", Colour)).model_dump_json()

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


async def serve_http(listener):
    import uvicorn

    options = {"/sse": {}, "/json": {"json_response": True}, "/stateless/": {"stateless_http": True}}
    apps = {path: build().streamable_http_app(streamable_http_path=path, **given) for path, given in options.items()}

    async def guarded(scope, receive, send):
        if (b"authorization", b"Bearer sesame") in scope["headers"]:
            return await apps.get(scope["path"], apps["/stateless/"])(scope, receive, send)
        await send({"type": "http.response.start", "status": 401})
        return await send({"type": "http.response.body"})

    async with contextlib.AsyncExitStack() as stack:
        for app in apps.values():
            await stack.enter_async_context(app.router.lifespan_context(app))
        await uvicorn.Server(uvicorn.Config(guarded, lifespan="off", log_level="critical")).serve([listener])


if __name__ == "__main__":
    if sys.argv[1:]:
        anyio.run(serve_http, socket.socket(fileno=int(sys.argv[1])))
    else:
        build().run()
