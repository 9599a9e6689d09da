"""A tool's result that holds images. It is plain JSON, so it can pass between a host and a worker."""

import msgspec

from ...protocol.base import Json
from ...protocol.tasks import ShownImage
from ...sandbox.files.images import fit_image


def image_result(data: bytes, name: str) -> dict[str, Json]:
    """The result that shows this image, with a caption as its `output`. This blocks."""
    image = fit_image(data, name)
    return {"ok": True, "output": image.caption(name), "images": [msgspec.to_builtins(image)]}


def result_images(result: dict[str, Json]) -> list[ShownImage]:
    return msgspec.convert(result.get("images", ()), list[ShownImage])
