"""Keeps a file's BOM and line endings when an agent, which does not see them, rewrites its text."""

from codecs import BOM_UTF8
from collections import defaultdict, deque


def is_utf8_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in data


def in_form_of(old: bytes, new: bytes) -> bytes:
    """Give `new` with the BOM and line endings of `old`."""
    bom = BOM_UTF8 if old.startswith(BOM_UTF8) else b""
    old, new = old.removeprefix(bom), new.removeprefix(bom)
    crlfs = old.count(b"\r\n")
    # A CRLF in `new` is deliberate, unless the old file had CR CR LF, which an agent sees as CRLF.
    chosen = b"\r\n" in new and b"\r\r\n" not in old
    if crlfs == old.count(b"\n") > 0:
        new = (new.replace(b"\r\n", b"\n") if chosen else new).replace(b"\n", b"\r\n")
    elif crlfs and not chosen:
        new = _with_mixed_endings(old, new)
    return bom + new


def _with_mixed_endings(old: bytes, new: bytes) -> bytes:
    """Restore mixed line endings. Unchanged lines keep theirs, and a new line takes that of its position."""
    was = old.split(b"\n")[:-1]
    texts = [line.removesuffix(b"\r") for line in was]
    *lines, rest = new.split(b"\n")
    most = min(len(was), len(lines))
    head = next((at for at in range(most) if texts[at] != lines[at]), most)
    tail = next((at for at in range(most - head) if texts[-1 - at] != lines[-1 - at]), most - head)
    places: defaultdict[bytes, deque[int]] = defaultdict(deque)
    for at in range(head, len(was) - tail):
        places[texts[at]].append(at)
    middle: list[bytes] = []
    at = head - 1
    for line in lines[head : len(lines) - tail]:
        at = places[line].popleft() if places[line] else min(at + 1, len(was) - 1)
        middle.append(line + was[at][len(texts[at]) :])
    return b"\n".join((*was[:head], *middle, *was[len(was) - tail :], rest))
