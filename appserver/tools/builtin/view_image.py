"""`view_image`: a local image, for the model to see."""

from typing import ClassVar, Literal

import anyio.to_thread

from appserver.protocol.items import ImageView
from appserver.support.images import LONGEST_SIDE, as_url
from appserver.support.jsons import Json
from appserver.support.text import legible
from appserver.tools.call import ToolCall, ToolError
from appserver.tools.host import Host
from appserver.tools.tool import Tool
from appserver.tools.tools_for_model import is_short

ORIGINAL_SIDE = 6000


class ViewImage(Tool):
    """Look at a PNG, JPEG, GIF or WebP file."""

    name: ClassVar[str] = "view_image"

    path: str
    detail: Literal["high", "original"] = "high"

    @classmethod
    def available(cls, host: Host) -> bool:
        return host.config.values.feature("view_image")

    @classmethod
    def suits(cls, host: Host) -> bool:
        return host.provider.abilities(host.settings.model).vision

    @classmethod
    def left_out(cls, host: Host) -> tuple[str, ...]:
        return ("detail",) if is_short(host) else ()

    async def run(self, host: Host, call: ToolCall) -> list[Json]:
        [file] = await host.environment.read([self.path], host.settings.permissions, host.settings.cwd)
        path = legible(file.path)
        try:
            if file.problem or not file.target.state:
                raise ValueError(file.problem or "there is no such file")
            longest = ORIGINAL_SIDE if self.detail == "original" else LONGEST_SIDE
            url = await anyio.to_thread.run_sync(as_url, file.target.state.data, longest, abandon_on_cancel=True)
        except ValueError as error:
            raise ToolError(f"Cannot view {path}: {error}") from None
        item: ImageView = {"type": "imageView", "id": call.id, "path": path}
        host.publisher.start(item)
        host.publisher.complete(item)
        return [{"type": "input_image", "image_url": url, "detail": self.detail}]
