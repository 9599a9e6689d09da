"""Strings and numbers that are likely to meet a set of schemas, the most natural first."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

from ...protocol.base import Json
from ...protocol.limits import MAX_VALUE_BYTES
from .keywords import exact
from .regex import examples

# Hosts and addresses are those reserved for documentation.
_FORMATS = {
    "date": "{year}-01-01",
    "date-time": "{year}-01-01T00:00:00Z",
    "duration": "P{n}D",
    "email": "rehearsal{n}@example.com",
    "hostname": "rehearsal{n}.example.com",
    "idn-email": "rehearsal{n}@example.com",
    "idn-hostname": "rehearsal{n}.example.com",
    "ipv4": "192.0.2.{n}",
    "ipv6": "2001:db8::{n}",
    "iri": "https://example.com/rehearsal/{n}",
    "iri-reference": "/rehearsal/{n}",
    "json-pointer": "/rehearsal/{n}",
    "regex": "rehearsal{n}",
    "relative-json-pointer": "0/rehearsal/{n}",
    "time": "00:00:{second:02}Z",
    "uri": "https://example.com/rehearsal/{n}",
    "uri-reference": "/rehearsal/{n}",
    "uri-template": "https://example.com/rehearsal/{n}",
    "url": "https://example.com/rehearsal/{n}",
    "uuid": "00000000-0000-4000-8000-{n:012}",
}


def values_of(schemas: Sequence[Json], keyword: str) -> list[Json]:
    return [schema[keyword] for schema in schemas if keyword in schema]


def size_range(schemas: Sequence[Json], noun: str) -> tuple[int, int]:
    """The tightest of `min<noun>` and `max<noun>`."""
    least = max(values_of(schemas, f"min{noun}"), default=0)
    return int(least), int(min([*values_of(schemas, f"max{noun}"), MAX_VALUE_BYTES]))


def strings(schemas: Sequence[Json], name: str) -> Iterator[Iterator[str]]:
    """Give sequences of candidate strings for the property `name`. A sequence may be endless."""
    least, most = size_range(schemas, "Length")
    if least > most:
        return
    for form in values_of(schemas, "format"):
        if form in _FORMATS:
            yield (_FORMATS[form].format(n=n, year=1999 + n, second=(n - 1) % 60) for n in itertools.count(1))
    label = f"[rehearsal] {name}".strip()
    for stem in (label, "[rehearsal]", "rehearsal"):
        if len(stem) <= most:
            numbered = (f"{stem} {n}" for n in itertools.count(2))
            yield (
                text.ljust(least, "." if stem[0] == "[" else "l")
                for text in itertools.chain([stem], numbered)
            )
    patterns = values_of(schemas, "pattern")
    for pattern in patterns:
        yield (f"{text} [rehearsal]".ljust(least, ".") for text in examples(pattern, 1))
        yield examples(pattern, max(least, min(most, 1)))
        yield (text.rjust(least, "x") for text in examples(pattern, 1))
    if len(patterns) > 1:
        yield map("".join, zip(*(examples(pattern, 1) for pattern in patterns), strict=True))
    yield (f"{n:x}".rjust(least, "0")[:most] for n in itertools.count(1))


def numbers(schemas: Sequence[Json], whole: bool) -> Iterator[Iterator[float]]:
    """Give whole numbers from 1 or the bound nearest to it; then, if allowed, fractions."""
    lows, highs = (
        [
            exact(bound)
            for keyword in keywords
            for bound in values_of(schemas, keyword)
            if not isinstance(bound, bool)
        ]
        for keywords in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"))
    )
    low, high = max(lows, default=None), min(highs, default=None)
    factors = values_of(schemas, "multipleOf")
    exact_factors = [exact(factor) for factor in factors]
    steps = [_common_multiple([*exact_factors, Fraction(1)])]
    if not whole and factors:
        steps.append(_common_multiple(exact_factors))
    elif not whole:
        width = Fraction(1) if low is None or high is None or low >= high else high - low
        steps += [
            Fraction(10) ** (len(str(width.numerator)) - len(str(width.denominator)) - n) for n in (1, 4)
        ]
        yield from _series(steps, low, high)
        yield (float(bound) for bound in (low, high) if bound is not None)
        return
    # Those first that also pass a validator which divides in floating point.
    for series in _series(steps, low, high):
        yield (n for n in itertools.islice(series, 1000) if all(n / factor % 1 == 0 for factor in factors))
    yield from _series(steps, low, high)


def _series(steps: list[Fraction], low: Fraction | None, high: Fraction | None) -> Iterator[Iterator[float]]:
    for step in steps:
        first = None if low is None else math.ceil(low / step)
        last = None if high is None else math.floor(high / step)
        start = max(math.ceil(1 / step), first or 0)
        upwards = itertools.count(start) if last is None else range(start, last + 1)
        start = start - 1 if last is None else min(start - 1, last)
        downwards = itertools.count(start, -1) if first is None else range(start, first - 1, -1)
        for counts in (upwards, downwards):
            yield (_plain(count * step) for count in counts)


def _common_multiple(factors: list[Fraction]) -> Fraction:
    numerator = math.lcm(*(factor.numerator for factor in factors))
    return Fraction(numerator, math.gcd(*(factor.denominator for factor in factors)))


def _plain(number: Fraction) -> float:
    return number.numerator if number.denominator == 1 else float(number)
