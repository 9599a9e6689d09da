"""Paths against the kernel's own resolution, and write scopes against a naive model."""

import os
from pathlib import Path, PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seeded import seeded

from callboard.actors.semaphore.write_scopes import Scopes
from callboard.protocol.errors import Refusal
from callboard.protocol.turns import Access
from callboard.sandbox.files.paths import Bounds, read_text, replace_file, writing

LINKS = {"in": "a/b", "out": "../top2", "loop": "loop", "data": ".root", "git": ".git", "gone": "../none"}
NAMES = [*LINKS, "a", "ab", "b", "up", "f", "new", "..", ".", "", ".root", ".git", "top", "top2"]
PATHS = st.tuples(st.lists(st.sampled_from(NAMES), max_size=5), st.sampled_from(["f", "f", "new", ""])).map(
    lambda drawn: "/".join([".", *drawn[0], drawn[1]])
)


def write_bytes(path, data, access):
    with writing(path, Bounds(access)) as real:
        replace_file(real, path, data)


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """A workspace with links of each kind. Each folder's file `f` holds its own real path."""
    top = tmp_path_factory.mktemp("paths").resolve() / "top"
    for name in ("a/b", "a", "ab", ".root", ".git", ".", "..", "../top2"):
        (top / name).mkdir(parents=True, exist_ok=True)
        (top / name / "f").write_text(str((top / name / "f").resolve()))
    for name, target in (LINKS | {"a/up": ".."}).items():
        (top / name).symlink_to(target)
    return top


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except Refusal as refusal:
        return refusal.code


@seeded(150)
@given(PATHS)
def test_a_read_gives_the_file_that_the_kernel_finds_and_only_inside(top, path):
    got = outcome(read_text, path, Access(str(top), "read", data_root=".root"))
    if os.path.isfile(f"{top}/{path}"):
        real = Path(Path(f"{top}/{path}").read_text())
        inside = "PATH_HIDDEN" if real.is_relative_to(top / ".root") else str(real)
        assert got == (inside if real.is_relative_to(top) else "PATH_OUTSIDE_WORKSPACE")
    elif not got.isupper():
        assert Path(got).is_relative_to(top)
        assert not Path(got).is_relative_to(top / ".root")


@seeded(150)
@given(PATHS, st.lists(st.sampled_from(["a", "a/", "a/b", "./ab", "in", "out", "f", "."]), max_size=2))
def test_a_write_lands_only_in_its_scopes_and_through_no_link(top, path, scopes):
    access = Access(str(top), "write", data_root=".root", write_scopes=tuple(scopes))

    def allowed(real):
        closed = ".git" in real.parts or real.is_relative_to(top / ".root")
        return not closed and any(real.is_relative_to(top / scope) for scope in scopes)

    got = outcome(Bounds(access).resolve_for_writing, path)
    if Path(got).is_relative_to(top / "loop"):
        assert outcome(write_bytes, path, b"", access) in ("FILE_ERROR", "NOT_A_FILE")
    elif not got.isupper():
        assert allowed(Path(got))
        assert ".." not in Path(got).parts
        assert not any(each.is_symlink() for each in (Path(got), *Path(got).parents))
    if os.path.isfile(f"{top}/{path}"):
        real = Path(f"{top}/{path}").read_text()
        assert (got == real) == allowed(Path(real))


def overlap(ours, theirs):
    pairs = [(PurePosixPath(a), PurePosixPath(b)) for a in ours for b in theirs]
    return any(a.is_relative_to(b) or b.is_relative_to(a) for a, b in pairs)


TICKETS = st.sampled_from([("run", str(number)) for number in range(8)])
SCOPES = st.lists(st.sampled_from(["/", "/a", "/a/b", "/a/b/c", "/a/c", "/ab", "/d"]), min_size=1, max_size=3)


@seeded(40)
@given(st.lists(st.tuples(TICKETS, SCOPES.map(tuple)) | st.lists(TICKETS, max_size=2), min_size=8), TICKETS)
def test_a_ticket_holds_exactly_when_no_older_one_overlaps(steps, staying):
    scopes, asked, waited = Scopes(), {}, []
    for step in steps:
        if isinstance(step, tuple):
            scopes.take(*step)
            asked.setdefault(*step)
            freed = []
        else:
            freed = scopes.give_up(step)
            asked = {ticket: paths for ticket, paths in asked.items() if ticket not in step}
        order = list(asked)
        ahead = {t: [o for o in order[:at] if overlap(asked[t], asked[o])] for at, t in enumerate(order)}
        assert scopes.held == {t: asked[t] for t in order if not ahead[t]}
        assert freed == [t for t in waited if t in scopes.held]
        assert list(scopes.waiting) == (waited := [t for t in order if ahead[t]])
        assert all(scopes.blocker(t) in ahead[t] for t in waited)
        stuck = {}
        for ticket in order:
            if any(other == staying or other in stuck for other in ahead[ticket]):
                stuck[ticket] = staying
        assert scopes.stuck_behind(staying.__eq__) == stuck
