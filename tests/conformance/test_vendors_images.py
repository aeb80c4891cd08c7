"""Images that a provider would refuse, each enforced by a stand-in on loopback."""

import base64
import re
import struct
import zlib

import pytest

from tests.harness.rig import call, say, text
from tests.harness.vendors import chat, chat_call, claude, images, ok, on, png, refusal, side, stream


def show(client, thread, *paths):
    given = [*text("Look."), *({"type": "localImage", "path": str(path)} for path in paths)]
    return client.finish(client.ask("turn/start", threadId=thread, input=given)["turn"]["id"])


@pytest.mark.beyond
@pytest.mark.parametrize("refused", [
    (404, {"error": {"code": 404, "message": "No endpoints found that support image input"}}),
    refusal("image input is not supported - hint: you may need to provide the mmproj", 500, type="server_error"),
], ids=["openrouter", "llamacpp"])  # fmt: skip
def test_a_text_only_model_that_calls_view_image_does_not_end_its_thread(rig, serve, refused):
    (rig.workspace / "logo.png").write_bytes(png(8, 8))
    replies = iter([chat(chat_call("view_image", path="logo.png"), finish="tool_calls")])
    client, thread = on(rig, serve(lambda p, h, body: refused if images(body) else next(replies, chat())), "chat")
    client.turn(thread, "What is in logo.png?")
    ok(client.turn(thread, "Never mind the picture."))


@pytest.mark.beyond
@pytest.mark.parametrize("count, width, height, noise",
                         [(1, 1280, 9000, False), (21, 2880, 64, False), (1, 1900, 1500, True)],
                         ids=["full-page", "21-retina", "over-10MB"])  # fmt: skip
def test_anthropic_image_limits(rig, serve, count, width, height, noise):
    def answer(path, headers, body):
        sent = images(body)
        most = 2000 if len(sent) > 20 else 8000
        if any(side(image) > most for image in sent):
            details = {"error_code": "image_dimensions_too_large", "max_side_length_pixels": most}
            return refusal(
                f"At least one of the image dimensions exceed max allowed size: {most} pixels", details=details
            )
        if any(len(image) * 4 // 3 > 10 << 20 for image in sent):
            return refusal("messages.0.content.1.image.source.base64: image exceeds 10 MB maximum")
        return claude()

    (rig.workspace / "shot.png").write_bytes(png(width, height, noise))
    client, thread = on(rig, serve(answer), "anthropic", "claude-sonnet-5-6")
    show(client, thread, *[rig.workspace / "shot.png"] * count)
    ok(client.turn(thread, "Never mind the picture."))


def test_a_half_written_image_does_not_end_an_openai_thread(rig, serve):
    def answer(path, headers, body):
        if any(not image.endswith(b"IEND\xaeB`\x82") for image in images(body)):
            return refusal("The image data you provided does not represent a valid image.", code="invalid_value")
        return stream(say("ok"))

    (rig.workspace / "shot.png").write_bytes(png(64, 64, noise=True)[:4000])
    client, thread = on(rig, serve(answer), "responses", "gpt-5.5")
    show(client, thread, rig.workspace / "shot.png")
    ok(client.turn(thread, "Never mind the picture."))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def grey_png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + bytes([row % 256]) * width for row in range(height))
    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def images_in_the_next_turn(rig, attachment=None):
    client = rig.start()
    thread = client.thread()
    given = [{"type": "text", "text": "look"}, *([attachment] if attachment else [])]
    client.finish(client.ask("turn/start", threadId=thread, input=given)["turn"]["id"])
    client.turn(thread, "never mind")
    return [base64.b64decode(data) for data in re.findall(r";base64,([\w+/=]+)", rig.model.saw())]


def test_an_unreadable_image_does_not_ride_along_in_later_turns(rig):
    write(rig.workspace / "half-written.png", grey_png(200, 200)[:120])
    rig.model.will(call("view_image", path="half-written.png"))
    assert images_in_the_next_turn(rig) == []


def longest_side(images):
    """Leaving the image out is as good as scaling it."""
    return max((max(struct.unpack(">II", data[16:24])) for data in images if data[1:4] == b"PNG"), default=0)


def test_a_huge_image_is_not_sent_at_full_size(rig):
    write(rig.workspace / "whole-page.png", grey_png(1200, 12000))
    rig.model.will(call("view_image", path="whole-page.png"))
    assert longest_side(images_in_the_next_turn(rig)) <= 8000
