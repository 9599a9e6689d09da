"""Images for tests, and the images in a request on any of the three APIs."""

import base64
import io
import random

from PIL import Image


def picture(size=(64, 48), format="PNG", seed=0, mode="RGB", **options):
    """Noise, which does not compress."""
    noise = Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))
    return saved(noise.convert(mode), format, **options)


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def images_sent(value):
    """The bytes of each image in a request's body, in order."""
    match value:
        case {"type": "base64", "data": str(data)}:
            return [base64.b64decode(data, validate=True)]
        case str() if value.startswith("data:image/"):
            return [base64.b64decode(value.partition(",")[2], validate=True)]
        case dict():
            return images_sent(list(value.values()))
        case list():
            return [image for item in value for image in images_sent(item)]
    return []
