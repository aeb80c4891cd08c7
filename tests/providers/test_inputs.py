"""Making images and other people's tool schemas fit for any provider."""

import base64
import io

import pytest
from PIL import Image

from appserver.support import images
from appserver.support.images import image_part
from appserver.tools.schemas import parameters


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return base64.b64encode(buffer.getvalue()).decode()


def sent(data):
    label, _, payload = image_part(data)["image_url"].partition(",")
    image = Image.open(io.BytesIO(base64.b64decode(payload)))
    assert label == f"data:image/{image.format.lower()};base64"
    return image


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_a_sound_image_goes_as_it_is_and_half_of_one_becomes_a_note(kind):
    data = encoded(Image.effect_noise((64, 64), 50), kind)
    assert image_part(f"data:image/wrong;base64,{data}")["image_url"] == f"data:image/{kind.lower()};base64,{data}"
    assert "cannot be passed on" in image_part(data[: len(data) // 8 * 4])["text"]


def test_a_large_image_is_scaled_upright_and_keeps_its_transparency():
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6
    assert sent(encoded(Image.new("RGB", (4000, 100)), "JPEG", exif=on_its_side)).size == (50, 2000)
    assert sent(encoded(Image.new("LA", (4000, 100)), "PNG")).getpixel((0, 0)) == (0, 0, 0, 0)


def test_an_animation_goes_as_its_first_frame():
    frames = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
    still = sent(encoded(frames[0], "GIF", save_all=True, append_images=frames[1:]))
    assert (still.format, still.getpixel((0, 0))) == ("PNG", (255, 0, 0))


def test_too_many_pixels_are_refused_and_too_many_bytes_are_compressed(monkeypatch):
    assert "too large to decode" in image_part(encoded(Image.new("1", (9000, 9000)), "PNG"))["text"]
    monkeypatch.setattr(images, "_MAX_SENT", 20_000)
    assert len(image_part(encoded(Image.effect_noise((400, 400), 90), "PNG"))["image_url"]) < 27_000


def test_a_root_union_is_folded_into_one_object():
    def branch(kind, name):
        return {"properties": {"kind": {"const": kind}, name: {"type": "string"}}, "required": ["kind", name]}

    schema = {"oneOf": [branch("file", "path"), {"$ref": "#/$defs/web"}], "$defs": {"web": branch("web", "url")}}
    folded = parameters(schema | {"allOf": [{"properties": {"n": {"type": "integer"}}, "required": ["n"]}]})
    assert not {"anyOf", "oneOf", "allOf"} & set(folded)
    assert (list(folded["properties"]), folded["required"]) == (["kind", "path", "url", "n"], ["kind", "n"])
    assert folded["properties"]["kind"]["enum"] == ["file", "web"]
    assert folded["description"] == "Give (kind, path) or (kind, url)."


def test_references_in_a_circle_or_to_nowhere_end():
    circle = {"$ref": "#/$defs/a", "$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/b"}] * 200}}}
    assert parameters(circle)["properties"] == {}
