"""Images as people save them become ones that every provider takes."""

import struct
import zlib

import pytest
from PIL import Image

from callboard.protocol.errors import Refusal
from callboard.sandbox.files.images import SHOWN_BYTES, fit_image, is_image
from support.images import opened, picture, saved


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_that_fits_is_sent_unchanged(format):
    shown = fit_image(data := picture(format=format), "a")
    assert (shown.data, shown.type, shown.about) == (data, f"image/{format.lower()}", f"{format}, 64x48")


@pytest.mark.parametrize(("format", "mode"), [("BMP", "RGB"), ("TIFF", "L"), ("JPEG", "CMYK")])
def test_other_formats_and_colours_are_converted(format, mode):
    shown = fit_image(picture(format=format, mode=mode), "a")
    image = opened(shown.data)
    assert (image.mode, image.size, shown.type) == ("RGB", (64, 48), f"image/{image.format.lower()}")


def test_a_wide_image_is_scaled_and_says_so():
    shown = fit_image(saved(Image.new("P", (4000, 100))), "a")
    assert (opened(shown.data).size, shown.about) == ((2000, 50), "PNG, 4000x100, shown at 2000x50")


def test_a_heavy_image_becomes_a_jpeg():
    shown = fit_image(picture((600, 600), mode="RGBA"), "a")
    assert (shown.type, shown.width, len(shown.data) <= SHOWN_BYTES) == ("image/jpeg", 600, True)


def test_a_photo_is_turned_upright_and_loses_its_position():
    tags = Image.Exif()
    tags[0x0112], tags[0x8825] = 6, {1: "N"}
    shown = fit_image(picture(format="JPEG", exif=tags), "a")
    image = opened(shown.data)
    assert (image.size, shown.about, dict(image.getexif())) == ((48, 64), "JPEG, 48x64", {})


def test_sixteen_bits_keep_their_brightness():
    shown = fit_image(saved(Image.new("I;16", (8, 8), 0x4000)), "a")
    assert opened(shown.data).getpixel((0, 0)) == (64, 64, 64)


def test_an_animation_shows_its_first_frame():
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "blue")]
    shown = fit_image(saved(frames[0], "GIF", save_all=True, append_images=frames[1:]), "a")
    assert (opened(shown.data).getpixel((0, 0)), shown.about) == ((255, 0, 0), "GIF, 8x8, first frame only")


def claiming(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return picture()[:12] + header + zlib.crc32(header).to_bytes(4) + picture()[33:]


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (picture()[:3000], "BAD_IMAGE"),
        (picture()[:20], "BAD_IMAGE"),
        (claiming(9000), "IMAGE_TOO_LARGE"),
        (claiming(100_000), "IMAGE_TOO_LARGE"),
        (b"<svg/>", "NOT_AN_IMAGE"),
        (b"", "NOT_AN_IMAGE"),
    ],
    ids=range(6),
)
def test_a_bad_image_is_refused_by_name(data, code):
    with pytest.raises(Refusal, match="'shot'") as refused:
        fit_image(data, "shot")
    assert refused.value.code == code


def test_text_that_begins_as_an_image_does_is_text():
    assert not is_image(b"GIF89a is a format from 1989.\n")
