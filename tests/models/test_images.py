"""Images in requests: their place in each API, their limits, and models that cannot see."""

import io
import random
from dataclasses import replace

import pytest
from PIL import Image as Pillow

from qitos.core import errors
from qitos.core.messages import Image, ToolCall, ToolResult, images_in, message_of
from qitos.core.model import Reply
from qitos.core.usage import Usage
from qitos.models import OpenAICompatibleModel
from qitos.testing import ScriptedEndpoint
from support.calls import TOOLS, Caller, error, user
from support.providers import Anthropic, Chat, DeepSeek, Mistral, Responses


def saved(pixels, kind="PNG", name="a.png", **options):
    pixels.save(written := io.BytesIO(), kind, **options)
    return Image.of(written.getvalue(), name)


def square(shade, side=40):
    return saved(Pillow.new("RGB", (side, side), (shade, 0, 0)), name=f"{shade}.png")


def seen(sent):
    return [image for message in sent.messages for image in images_in(message.get("images"))]


def as_sent(up, image):
    provider = up(Anthropic, "ok")
    Caller(provider.model())([user(["Look.", image])])
    assert not provider.refused
    [got] = seen(provider.log[0])
    return Pillow.open(io.BytesIO(got.data))


def shots(count, side=40):
    messages = [user("TASK")]
    for turn in range(count):
        messages.append(message_of("assistant", ToolCall(f"c{turn}", "look", "{}")))
        messages.append(message_of("tool", ToolResult(f"c{turn}", "A page"), square(turn, side)))
    return messages


@pytest.mark.parametrize("last", [[], [user("Go on.")]])
@pytest.mark.parametrize("kind", [Chat, Mistral, Responses, Anthropic])
def test_images_of_users_and_tools_arrive_in_order(up, kind, last):
    images = [square(shade) for shade in range(3)]
    stored = [Image(image.digest, image.name) for image in images]
    provider = up(kind, "ok")
    ask = Caller(provider.model())
    ask.control = replace(ask.control, get_blob={one.digest: one.data for one in images}.get)
    history = [
        message_of("user", "TASK", stored[0]),
        message_of("assistant", ToolCall("a", "look", "{}"), ToolCall("b", "look", "{}")),
        message_of("tool", ToolResult("a", "First"), stored[1]),
        message_of("tool", ToolResult("b", "Second"), stored[2]),
    ]
    ask(history + last, tools=TOOLS)
    assert [image.data for image in seen(provider.log[-1])] == [image.data for image in images]
    holders = [one["role"] for one in provider.log[-1].messages if "images" in one]
    assert holders == (["user"] * 2 if kind in (Chat, Mistral) else ["user", "tool", "tool"])
    assert not ask.warnings


def test_a_scripted_endpoint_reads_images_and_reports_the_kinds_of_tokens():
    reply = Reply("ok", Usage(1, 90, 20, None, False, 50, 30, 10))
    with ScriptedEndpoint({"*": reply}) as endpoint:
        assert Caller(OpenAICompatibleModel("m", endpoint.url))([user([square(1)])]) == reply
    [request] = endpoint.script.requests
    assert [image.data for image in images_in(request.messages)] == [square(1).data]


class TestConversion:
    def test_a_large_one_is_scaled_and_compressed(self, up):
        noise = Pillow.frombytes("RGB", (2400, 1200), random.Random(0).randbytes(2400 * 1200 * 3))
        got = as_sent(up, saved(noise, "BMP"))
        assert got.format == "JPEG"
        assert 1000 < got.width == 2 * got.height <= 2000

    def test_a_long_strip_keeps_a_pixel(self, up):
        assert as_sent(up, saved(Pillow.new("L", (9000, 1)))).size == (2000, 1)

    def test_a_photo_is_turned_upright(self, up):
        exif = Pillow.Exif()
        exif[0x0112] = 6
        got = as_sent(up, saved(Pillow.new("RGB", (60, 20)), "JPEG", exif=exif))
        assert (got.size, dict(got.getexif())) == ((20, 60), {})

    @pytest.mark.parametrize(
        ("pixels", "kind", "colour"),
        [
            (Pillow.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
            (Pillow.new("CMYK", (8, 8), (0, 255, 255, 0)), "TIFF", (255, 0, 0)),
            (Pillow.new("RGB", (8, 8), "blue"), "GIF", (0, 0, 255)),
            (Pillow.frombytes("I;16", (2, 1), b"\x00\x10\x00\x50"), "PNG", (51, 51, 51)),
        ],
    )
    def test_colours_survive(self, up, pixels, kind, colour):
        assert as_sent(up, saved(pixels, kind)).getpixel((0, 0)) == colour

    @pytest.mark.parametrize("content", [b"", b"<svg/>", b"%!PS-Adobe-3.0", square(1).data[:60]])
    def test_an_unreadable_one_becomes_words(self, up, content):
        provider = up(Responses, "ok")
        ask = Caller(provider.model())
        ask([user([Image.of(content, "bad.png"), square(2)])])
        assert len(seen(provider.log[0])) == 1
        assert "bad.png cannot be read" in provider.log[0].messages[0]["content"]
        assert ask.warnings == ["bad.png cannot be read as an image."]


class TestLimits:
    def test_the_oldest_go_several_at_a_time(self, up):
        provider = up(Anthropic, "ok")
        ask = Caller(provider.model())
        for count in (50, 51, 52):
            ask(shots(count), tools=TOOLS)
        assert [len(seen(sent)) for sent in provider.log] == [50, 46, 47]
        assert seen(provider.log[2])[-1].data == square(51).data
        assert provider.log[2].messages[:103] == provider.log[1].messages
        assert "too many images" in ask.warnings[0]

    def test_a_servers_own_count_is_learned(self, up):
        provider = up(
            Chat, [error(400, "At most 2 image(s) may be provided in one prompt."), *"ab"]
        )
        for _ in "ab":
            Caller(provider.model())(shots(4), tools=TOOLS)
        assert [len(seen(sent)) for sent in provider.log] == [4, 2, 2]

    @pytest.mark.parametrize("in_tools", [True, False])
    def test_they_count_against_the_window(self, up, in_tools):
        provider = up(Responses, "ok")
        together = [user(["TASK", *(square(shade, 900) for shade in range(8))])]
        Caller(provider.model(context_window=6000))(shots(8, 900) if in_tools else together)
        kept = seen(provider.log[0])
        assert 0 < len(kept) <= 4
        assert kept[-1].data == square(7, 900).data


class TestWithoutSight:
    @pytest.mark.parametrize(
        "refusal",
        [
            error(400, "Invalid content type. image_url is only supported by certain models."),
            error(400, "this model does not support image input"),
            error(400, "Qwen/Qwen3-8B is not a multimodal model"),
            error(404, "No endpoints found that support image input"),
            error(500, "image input is not supported - hint: you may need to provide the mmproj"),
            error(500, "this model is missing data required for image input"),
            error(400, "messages[0].content must be a string"),
        ],
    )
    def test_a_refusal_is_remembered_and_the_model_is_told(self, up, refusal):
        provider = up(Chat, [refusal, "a", "b"])
        ask = Caller(provider.model())
        assert [ask([user([square(1)])]).text for _ in "ab"] == ["a", "b"]
        assert [len(seen(sent)) for sent in provider.log] == [1, 0, 0]
        assert "You cannot see images, so 1.png" in provider.log[2].messages[0]["content"]
        assert "cannot see images" in ask.warnings[0]

    def test_one_refused_image_does_not_blind_the_model(self, up):
        provider = up(Anthropic, [error(400, "Could not process image"), "a", "b"])
        for _ in "ab":
            Caller(provider.model())([user([square(1)])])
        assert [len(seen(sent)) for sent in provider.log] == [1, 0, 1]

    def test_the_setting_decides(self, up):
        provider = up(DeepSeek, "ok")
        ask = Caller(provider.model(vision=False))
        ask([user([square(1)])])
        assert not provider.refused
        assert "cannot see images" in ask.warnings[0]
        with pytest.raises(errors.RequestRejected, match="takes no images"):
            Caller(provider.model(vision=True))([user([square(1)])])
