"""Nothing that people read of a simulated team holds a code, an internal id or a tool's name."""

import re

from callboard.cli.render.team import member_text, team_text, work_text
from callboard.protocol import events
from callboard.protocol.fold import apply, fold
from callboard.protocol.run_state import TERMINAL
from callboard.protocol.teams import events as f
from callboard.protocol.teams.progress import team_line
from callboard.protocol.teams.view import team_view
from callboard.protocol.views.run_warnings import warnings_of

from .seeds import FIRST_TEAM_SEED, world_of

INTERNAL = re.compile(
    r"\b[A-Z]+_[A-Z_]+\b|\b(intent|attempt|child|question|q)-\d|\bteam_[a-z]+|\bNone\b|spawn-error"
    r"|awaiting_verification|self_running|in_progress|provisioning|verified-result|published-interface"
    r"|\bis ready\b|\('|to end, then"
)
CUTS = 8


def pages(state):
    view = team_view(state, state.team, state.status in TERMINAL)
    yield team_text(view)
    yield from (member_text(view, member) for member in view.members)
    yield from (work_text(view, work) for work in view.works)
    yield from warnings_of(state)


def said(fact):
    if isinstance(fact, f.TeamEventData):
        yield team_line(fact, everything=True) or ""
    if isinstance(fact, f.MessagePosted) and not fact.to.startswith("work:"):
        yield fact.shown or fact.text
    if isinstance(fact, events.QuestionAsked):
        yield fact.text


def test_people_read_no_internal_word():
    read = set()
    for seed in range(FIRST_TEAM_SEED + 1, FIRST_TEAM_SEED + 13):
        (world := world_of(seed)).play()
        for records in (stream.records for stream in world.store.streams.values() if stream.launch.cast):
            state, step = fold(records[:1]), len(records) // CUTS + 1
            for record, following in zip(records[1:], [*records[2:], None], strict=True):
                apply(state, record)
                read.update(said(record.fact))
                whole = following is None or following.time != record.time
                if state.team and whole and (following is None or record.seq % step < 3):
                    read.update(pages(state))
    lines = {line for text in read for line in text.splitlines()}
    assert sorted(filter(INTERNAL.search, lines))[:20] == []
    for wanted in ("An attempt failed", "A check did not pass", "A turn failed", "It waits for your answer"):
        assert any(wanted in line for line in lines), wanted
