"""Recognises images, and fits one to what every provider takes. Everything here blocks."""

import io
import os
import re
import threading
from typing import TYPE_CHECKING

from ...protocol.errors import Refusal
from ...protocol.limits import MAX_FILE_BYTES, MAX_IMAGE_FILE_BYTES, MAX_IMAGE_PIXELS, MIB
from ...protocol.tasks import ShownImage

if TYPE_CHECKING:
    from PIL.Image import Image

LONGEST_SIDE = 2000
"""Anthropic refuses more in a request that has over 20 images."""
SHOWN_BYTES = 3 * MIB // 4
"""1 MiB as base64."""

_SIGNATURE = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|....ftypavi[fs]", re.S
)
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".avif")
_SENT_AS_THEY_ARE = ("PNG", "JPEG", "GIF", "WEBP")
_FORMATS = (*_SENT_AS_THEY_ARE, "BMP", "TIFF", "AVIF")
"""No other decoder is ever tried: some start programs."""
_ORIENTATION_TAG, _GPS_TAG = 0x0112, 0x8825
_DECODING = threading.Semaphore(2)
"""Bounds memory, since a decoded image can take hundreds of megabytes."""


def is_image(data: bytes) -> bool:
    """By its content. Text may begin as an image does, but holds no NUL."""
    return bool(_SIGNATURE.match(data)) and b"\0" in data


def size_limit(path: str) -> int:
    """The most bytes of this file that are read whole."""
    return MAX_IMAGE_FILE_BYTES if os.path.splitext(path)[1].lower() in _SUFFIXES else MAX_FILE_BYTES


def fit_image(data: bytes, name: str) -> ShownImage:
    """The image as a model is sent it: unchanged if that is possible. Refusals call it `name`."""
    if not is_image(data):
        raise Refusal("NOT_AN_IMAGE", f"'{name}' is not a PNG, JPEG, GIF, WebP, BMP, TIFF or AVIF image.")
    if len(data) > MAX_IMAGE_FILE_BYTES:
        raise Refusal("IMAGE_TOO_LARGE", f"'{name}' is over the limit of {MAX_IMAGE_FILE_BYTES // MIB} MiB.")
    from PIL import Image

    too_large = Refusal("IMAGE_TOO_LARGE", f"'{name}' has over {MAX_IMAGE_PIXELS // 10**6} million pixels.")
    try:
        with _DECODING, Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height <= MAX_IMAGE_PIXELS:
                return _fitted(image, data)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        pass
    except Exception as error:  # Decoders raise many kinds.
        cause = "" if isinstance(error, Image.UnidentifiedImageError) else f" ({error})"
        problem = f"'{name}' is a damaged image, or of a rare kind that cannot be read{cause}."
        raise Refusal("BAD_IMAGE", problem) from None
    raise too_large


def _fitted(image: "Image", data: bytes) -> ShownImage:
    from PIL import ImageOps

    kind, (width, height), tags = image.format or "", image.size, image.getexif()
    orientation, animated = tags.get(_ORIENTATION_TAG, 1), getattr(image, "is_animated", False)
    if (
        kind in _SENT_AS_THEY_ARE
        and max(width, height) <= LONGEST_SIDE
        and len(data) <= SHOWN_BYTES
        and image.mode not in ("CMYK", "I;16")
        and not (animated or orientation != 1 or _GPS_TAG in tags)
    ):
        image.load()  # A damaged image would make the provider refuse every later request.
        return ShownImage(f"{kind}, {width}x{height}", f"image/{kind.lower()}", width, height, data)
    # A phone's JPEG opens as MPO if it holds a preview or a depth map.
    photo = kind in ("JPEG", "MPO")
    image.draft(None, (LONGEST_SIDE, LONGEST_SIDE))
    ImageOps.exif_transpose(image, in_place=True)
    if (image.width > image.height) != (width > height):
        width, height = height, width
    image, side = _in_plain_colours(image), LONGEST_SIDE
    while True:
        image.thumbnail((side, side))
        for sent_as in ("JPEG",) if photo else ("PNG", "JPEG"):
            if len(data := _encoded(image, sent_as)) <= SHOWN_BYTES:
                about = f"{'JPEG' if photo else kind}, {width}x{height}"
                if image.size != (width, height):
                    about += f", shown at {image.width}x{image.height}"
                if animated and not photo:
                    about += ", first frame only"
                return ShownImage(about, f"image/{sent_as.lower()}", image.width, image.height, data)
        side = max(image.size) * 3 // 4


def _in_plain_colours(image: "Image") -> "Image":
    if image.mode.startswith("I"):
        # Converting 16 bits to 8 would clip nearly everything to white.
        image = image.convert("I").point(lambda value: value / 256)  # pyright: ignore[reportUnknownMemberType]
    plain = image.convert("RGBA" if image.has_transparency_data else "RGB")
    plain.info.clear()
    return plain


def _encoded(image: "Image", format: str) -> bytes:
    from PIL import Image

    if format == "JPEG" and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    image.save(file := io.BytesIO(), format, quality=85)
    return file.getvalue()
