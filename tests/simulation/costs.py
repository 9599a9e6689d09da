"""Holds the cost that a run or a team shows to the facts, which are counted here from its raw events."""

from collections import Counter

from callboard.protocol import events as e

from .scheduler import require


def _count(facts, killed):
    """One run's figures. `killed` says that its host was lost after the last fact."""
    sums, limited, reserved, models, working = Counter(), False, {}, set(), set()
    for fact in (*facts, *[e.RunInterrupted("")] * killed):
        match fact:
            case e.AgentStarted() | e.AgentContinued():
                if isinstance(fact, e.AgentStarted):
                    sums["functions"] += fact.provider == "function"
                    if fact.provider not in ("function", "rehearsal"):
                        models.add(fact.task_id)
                working.add(fact.task_id)
            case e.AgentCompleted() | e.AgentWaiting() | e.AgentLost() | e.TaskStopped():
                working.discard(fact.task_id)
            case e.RequestReserved():
                reserved[fact.task_id] = fact
            case e.ModelResponded():
                asked = reserved.pop(fact.task_id, None)
                sums.update(requests=1, tokens=fact.usage.total_tokens, unpriced=not fact.price)
                sums["cost"] += fact.price.amount if fact.price else 0
                sums["assumed"] += asked.most.cost if asked and not fact.price else 0
            case e.RequestReleased():
                reserved.pop(fact.task_id, None)
                sums.update(cut=not limited or bool(fact.assumed.tokens), assumed=fact.assumed.cost)
            case e.RunInterrupted() | e.RunRecovered():
                sums["cut"] += len(reserved if limited else working & models)
                sums["assumed"] += sum(each.likely.cost for each in reserved.values())
                reserved, working = {}, set()
        if isinstance(fact, e.RunStarted | e.RunRecovered):
            limited = fact.max_tokens is not None
    return sums


def _figures(spend):
    return [spend.requests, spend.tokens or 0, spend.estimate.get("USD", 0), spend.unpriced_requests]


def _expected(sums):
    return [sums[name] for name in ("requests", "tokens", "cost", "unpriced")]


def use_of_earlier(ancestors):
    return sum((_count([record.fact for record in each.records], True) for each in ancestors), Counter())


def check_cost(cost, facts, launch, earlier, killed):
    """`earlier` is `use_of_earlier` of the runs that it resumes. Simulated prices add up exactly."""
    own = _count(facts, killed)
    whole = own + earlier
    shown = [sum(each) for each in zip([0] * 4, *map(_figures, (cost.by_model or {}).values()), strict=True)]
    require(shown == _expected(own) and (cost.token_usage or 0) == own["tokens"], "own-share", (cost, own))
    total = cost.with_earlier_runs
    require(bool(total) == bool(launch.ancestors), "linked-runs-have-a-total", cost)
    require(not total or _figures(total) == _expected(whole), "total-with-earlier", (cost, whole))
    lost = (cost.unreported.requests, cost.unreported.assumed.cost) if cost.unreported else (0, 0)
    require(lost == (whole["cut"], whole["assumed"]), "cut-off-is-counted", (cost, whole))
    spent = own["requests"] or own["cut"] or own["functions"] or cost.in_flight
    require(bool(cost.nothing_spent) != bool(spent), "nothing-spent-is-true", (cost, own))
    if total:
        tokens = earlier["tokens"] + launch.earlier.unreported.assumed.tokens
        counted = (launch.carried.tokens, launch.carried.cost)
        require(counted == (tokens, earlier["cost"] + earlier["assumed"]), "shown-is-what-limits-count", cost)
