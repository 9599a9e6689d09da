"""Find the JSON in a model's reply, in linear time.

A malformed or truncated value is a candidate as a whole, so that the model can be told what is wrong. Values
nested inside it are not: a fragment that happens to fit the schema is not the answer.
"""

import re
from collections import deque

_KEPT = 32
"""The most candidates kept for each rank."""
_RESCANS = 8
_FENCED, _ALONE, _INLINE, _TRIVIAL = range(4)

_THOUGHT = "(?:think|thinking|reasoning)"
_THOUGHT_TAG = re.compile(rf"</?{_THOUGHT}>")
_THOUGHT_END = re.compile(rf"</{_THOUGHT}>")
_LANDMARK = re.compile(
    rf"(?P<fence>(?:`{{3,}}+|~{{3,}}+)(?P<language>[A-Za-z][\w+-]*+)?)|</?{_THOUGHT}>|[][{{}}\n]"
)
_SPACES = re.compile(r"[ \t\r\ufeff]*+")
_LINE_ENDS = r"[ \t\r]*+(?:\n|```|\Z)"
_AT_LINE_END = re.compile(_LINE_ENDS)
_SCALAR = re.compile(rf'(?:"(?:[^"\\\n]++|\\.)*+"|-?\d[\d.eE+-]*+|true|false|null)(?={_LINE_ENDS})')
_OPENS_VALUE = re.compile(
    r"""\{\s*+(?:["'}]|/[/*]|[\w$]++\s*+:|\Z)|\[\s*+(?:[]["'{\d-]|/[/*]|(?:true|false|null|NaN|Infinity)\b|\Z)"""
)
_IN_VALUE = re.compile(rf'"(?:[^"\\]++|\\.)*+"?|[][{{}})]|```|</{_THOUGHT}>', re.DOTALL)
_CLOSING_FENCE = re.compile(r"\n(```+)[ \t\r]*+(?:\n|\Z)")
_GOES_ON = re.compile(r'\s*+(?:[]}]|,\s*+(?:[{[]|"[^"\n]{0,200}+"\s*+[:,\]]))')
_ONLY_COMMA = re.compile(r"\s*+,\s*+")
_TRIVIAL_VALUE = re.compile(r"\{\s*\}|\[\d*\]")


def candidates(text: str) -> list[str]:
    """The stretches of `text` that may be its JSON, the likeliest first.

    Fenced values come first, then those on lines of their own, then those within prose; the last of
    each kind first. A string, number, boolean or null counts only on a line of its own.
    """
    ranks = _Scan(text).ranks
    spans = [span for rank in ranks[:_TRIVIAL] for span in reversed(rank)] or reversed(ranks[_TRIVIAL])
    return list(dict.fromkeys(text[start:end] for start, end in spans))


class _Scan:
    def __init__(self, text: str) -> None:
        self._text = text
        self.ranks: list[deque[tuple[int, int]]] = [deque(maxlen=_KEPT) for _ in range(4)]
        self._fenced = False
        self._line_start = 0
        """Where the line's content starts, after any fence and spaces."""
        self._last_end: int | None = None
        self._brackets: list[tuple[int, bool]] = []
        """Open brackets that do not look like JSON: where, and whether they start a line."""
        self._rescans = 0
        self._thought_can_end = True

        at = self._start_line(self._after_untagged_thought())
        while landmark := _LANDMARK.search(text, at):
            token, start, at = landmark[0], landmark.start(), landmark.end()
            if token == "\n":
                at = self._start_line(at)
            elif landmark["fence"]:
                self._end_block(start)
                self._fenced = bool(landmark["language"]) or not self._fenced
                at = self._start_line(at)
            elif token[0] == "<":
                at = self._skip_thought(token, start, at)
            elif token in "]}":
                if self._brackets:
                    self._forget_from(self._brackets.pop()[0])
            elif _OPENS_VALUE.match(text, start):
                at = self._value_end(start)
                self._add(start, at)
            else:
                self._brackets.append((start, start == self._line_start))
        self._end_block(len(text))

    def _after_untagged_thought(self) -> int:
        """Some chat templates write `<think>` themselves, so the reply holds only its end."""
        tag = _THOUGHT_TAG.search(self._text)
        # A JSON string cannot hold a line end, so a tag that ends its line is not inside one.
        ends_thought = tag and tag[0][1] == "/" and self._text.startswith(("\n", "\r\n"), tag.end())
        return tag.end() if tag and ends_thought else 0

    def _skip_thought(self, tag: str, start: int, end: int) -> int:
        if tag[1] == "/":
            self._forget_from(0)
            self._brackets.clear()
            self._fenced = False
            return self._start_line(end)
        if self._thought_can_end and (closing := _THOUGHT_END.search(self._text, end)):
            return self._start_line(closing.end())
        self._thought_can_end = False
        return len(self._text) if start == self._line_start else end

    def _start_line(self, at: int) -> int:
        spaces = _SPACES.match(self._text, at)
        at = self._line_start = spaces.end() if spaces else at
        if scalar := _SCALAR.match(self._text, at):
            self._add(at, scalar.end())
            return scalar.end()
        return at

    def _end_block(self, end: int) -> None:
        start = next((start for start, starts_line in self._brackets if starts_line), None)
        self._brackets.clear()
        if start is not None:
            self._forget_from(start)
            self.ranks[_INLINE].append((start, end))

    def _value_end(self, start: int) -> int:
        depth = 0
        for match in _IN_VALUE.finditer(self._text, start):
            mark = self._text[match.start()]
            if mark in "[{":
                depth += 1
            elif mark in "]}":
                depth -= 1
                if depth == 0:
                    return match.end()
            elif mark == ")":
                # An interval in prose, such as [0, 5).
                if match.end() - start < 30 and re.fullmatch(
                    r"\[[^][{}\"(\n]*\)", self._text[start : match.end()]
                ):
                    return match.end()
            elif mark != '"':
                return match.start()
        # A string that was cut off swallows the end of its block, and the blocks after it.
        self._rescans += 1
        if self._fenced and self._rescans <= _RESCANS and (fence := _CLOSING_FENCE.search(self._text, start)):
            return fence.start(1)
        return len(self._text)

    def _add(self, start: int, end: int) -> None:
        text, previous = self._text, self._last_end
        self._last_end = end
        if _GOES_ON.match(text, end) or (previous and _ONLY_COMMA.fullmatch(text, previous, start)):
            return
        if start == self._line_start and (text[end - 1] == "\n" or _AT_LINE_END.match(text, end)):
            self.ranks[_FENCED if self._fenced else _ALONE].append((start, end))
        elif _TRIVIAL_VALUE.fullmatch(text, start, end):
            # Likely a citation or a bit of code, and certainly so in `items[0]`.
            if not text[start - 1 : start].isalnum():
                self.ranks[_TRIVIAL].append((start, end))
        elif text[start:end] != "[ ]":
            self.ranks[_INLINE].append((start, end))

    def _forget_from(self, start: int) -> None:
        for rank in self.ranks:
            while rank and rank[-1][0] >= start:
                rank.pop()
