"""Turns what a host's function returned or raised into the end of a turn."""

import os
import sysconfig
import traceback
from functools import cache, partial
from pathlib import PurePath

import msgspec

from ..protocol.base import Json
from ..protocol.errors import BadInput
from ..protocol.turns import Answered, Failed
from ..protocol.values import as_text, clip_with_note, plain_json, refuse_oversize, well_formed

_WHAT = "The function's result"
_MAX_ERROR_CHARS = 100_000


def returned(value: object) -> Answered | Failed:
    try:
        if value is None:
            return Answered("")
        if isinstance(value, str):
            # Check the size before making any copy.
            refuse_oversize(len(value), _WHAT)
            text = well_formed(str.__str__(value))
            refuse_oversize(len(text.encode()), _WHAT)
            return Answered(text)
        data = as_data(value, _WHAT)
        return Answered(as_text(data), data)
    except BadInput as error:
        return Failed(error.message)
    except RecursionError:
        return Failed(f"{_WHAT} is nested too deeply, or holds itself.")
    except BaseException as error:
        return raised(error)


def raised(error: BaseException) -> Failed:
    try:
        message = clip_with_note(str(error), _MAX_ERROR_CHARS)
    except Exception:
        message = ""
    return Failed(well_formed(f"{type(error).__name__}{': ' if message else ''}{message}{_place(error)}"))


def as_data(value: object, what: str) -> Json:
    try:
        return plain_json(value, what)
    except BadInput as error:
        if error.code != "VALUE_NOT_JSON":
            raise
    # Bytes are passed on to be refused, as base64 would surprise the script.
    plain = msgspec.to_builtins(
        value, enc_hook=partial(_unwrap, what), builtin_types=(bytes, bytearray, memoryview)
    )
    return plain_json(plain, what)


def _unwrap(what: str, value: object) -> object:
    # Duck-type pydantic models, so that pydantic need not be imported.
    if dump := getattr(value, "model_dump", None):
        return dump(mode="json", by_alias=True)
    if isinstance(value, PurePath):
        return str(value)
    raise BadInput("VALUE_NOT_JSON", f"{what} holds a {type(value).__name__}, which is not JSON data.")


def _place(error: BaseException) -> str:
    """The ` (file:line)` of an error: the deepest frame in the host's own code, or else in a library."""
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(f"{__package__}.")
    ]
    own = [(file, line) for file, line in frames if not file.startswith(_libraries())]
    if not frames:
        return ""
    file, line = (own or frames)[-1]
    return f" ({os.path.basename(file)}:{line})"


@cache
def _libraries() -> tuple[str, ...]:
    return ("<frozen ", *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")))
