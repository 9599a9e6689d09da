"""The comparison of the approaches, with 95% intervals, as JSON and as Markdown."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from .outcomes import Verdict
from .runner import APPROACHES

_Z = statistics.NormalDist().inv_cdf(0.975)
_RESAMPLES = 2000


class Estimate(msgspec.Struct, frozen=True):
    value: float
    low: float | None
    high: float | None

    def format(self, spec: str) -> str:
        interval = "" if self.low is None else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.value:{spec}}{interval}"


class Pairing(msgspec.Struct, frozen=True):
    """The exercises that only this approach passed, those that only one agent did, and the sign test's p."""

    won: int
    lost: int
    p: float


class Score(msgspec.Struct, frozen=True, rename="camel"):
    exercises: int
    passed: int
    pass_rate: Estimate
    cost: Estimate | None
    tokens: Estimate | None
    seconds: Estimate | None
    reached_limit: int
    against_one_agent: Pairing | None


def wilson(passed: int, total: int) -> Estimate:
    middle = (passed + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(passed * (total - passed) / total + _Z**2 / 4) / (total + _Z**2)
    return Estimate(passed / total, max(0.0, middle - half), min(1.0, middle + half))


def bootstrap(samples: Sequence[float | None]) -> Estimate | None:
    """The mean, with a seeded percentile interval. It is unknown if any sample is."""
    known = [each for each in samples if each is not None]
    if len(known) < len(samples):
        return None
    if len(known) == 1:
        return Estimate(known[0], None, None)
    draw = random.Random(0).choices
    means = [statistics.fmean(draw(known, k=len(known))) for _ in range(_RESAMPLES)]
    low, *_, high = statistics.quantiles(means, n=40)
    return Estimate(statistics.fmean(known), low, high)


def sign_test(won: int, lost: int) -> Pairing:
    tail = sum(math.comb(won + lost, k) for k in range(min(won, lost) + 1)) / 2 ** (won + lost)
    return Pairing(won, lost, min(1.0, 2 * tail))


def scores_of(verdicts: Sequence[Verdict]) -> dict[str, Score]:
    """By approach, over the exercises that have a verdict for every approach."""
    counts = Counter(each.exercise for each in verdicts)
    whole = sorted((each for each in verdicts if counts[each.exercise] == len(APPROACHES)), key=_exercise)
    alone = {each.exercise for each in whole if each.approach == "agent" and each.passed}
    scores: dict[str, Score] = {}
    for approach in APPROACHES if whole else ():
        own = [each for each in whole if each.approach == approach]
        passed = {each.exercise for each in own if each.passed}
        scores[approach] = Score(
            len(own),
            len(passed),
            wilson(len(passed), len(own)),
            bootstrap([each.cost for each in own]),
            bootstrap([each.tokens for each in own]),
            bootstrap([each.seconds for each in own]),
            sum(each.ending == "limit" for each in own),
            None if approach == "agent" else sign_test(len(passed - alone), len(alone - passed)),
        )
    return scores


def _exercise(verdict: Verdict) -> str:
    return verdict.exercise


def table(scores: Mapping[str, Score], currency: str) -> str:
    rows = [
        ["Approach", "Passed", "Pass rate", f"Cost, {currency}", "Tokens", "Seconds"],
        ["---"] * 8,
    ]
    rows[0] += ["Reached the limit", "Against one agent"]
    for approach, score in scores.items():
        means = ((score.cost, ".4f"), (score.tokens, ",.0f"), (score.seconds, ",.1f"))
        pairs = score.against_one_agent
        rows.append(
            [
                APPROACHES[approach],
                f"{score.passed} of {score.exercises}",
                score.pass_rate.format(".0%"),
                *(mean.format(spec) if mean else "unknown" for mean, spec in means),
                str(score.reached_limit),
                f"won {pairs.won}, lost {pairs.lost}, p = {pairs.p:.2g}" if pairs else "",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
