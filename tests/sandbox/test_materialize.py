"""A team's file operations."""

import hashlib
import os

import pytest

from callboard.protocol.errors import Refusal
from callboard.protocol.turns import Access
from callboard.sandbox.evidence import materialize as module
from callboard.sandbox.evidence.materialize import Materialized, materialize
from support.workspaces import fifo, put

DATA = b"\xef\xbb\xbfa\r\n\0"
SHA = hashlib.sha256(DATA).hexdigest()


@pytest.fixture
def folder(tmp_path):
    put(tmp_path, {"outside": "s", "work/out/old": "old", "work/.callboard/log": "l"})
    (tmp_path / "work/a").write_bytes(DATA)
    return tmp_path / "work"


@pytest.fixture
def do(folder):
    def run(op, source, target=None, permissions="write", write_scopes=None, **options):
        access = Access(str(folder), permissions, data_root=".callboard", write_scopes=write_scopes)
        usual = {"scopes": ("out",), "overwrite": False, "expect_sha256": None, "max_bytes": len(DATA)}
        return materialize(op, source, target, access, **usual | options)

    return run


def everything(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.parent.rglob("*")}


def test_a_copy_makes_folders_keeps_bytes_and_mode_and_is_not_made_twice(do, folder):
    (folder / "a").chmod(0o751)
    assert do("copy", "a", "./out/new/b") == Materialized("out/new/b", len(DATA), SHA, True)
    copy = folder / "out/new/b"
    status = copy.stat()
    assert (copy.read_bytes(), status.st_mode & 0o777, os.listdir(copy.parent)) == (DATA, 0o751, ["b"])
    assert do("copy", "a", "out/new/b") == Materialized("out/new/b", len(DATA), SHA, False)
    assert copy.stat().st_ino == status.st_ino
    assert do("copy", "a", "out/old", overwrite=True).changed
    assert (folder / "out/old").read_bytes() == DATA


def test_hash_and_verify_need_no_permission_to_write(do, folder):
    (folder / "b").write_bytes(DATA)
    expected, reader = Materialized("a", len(DATA), SHA, False), {"permissions": "read", "scopes": ()}
    assert do("hash", "a", **reader) == do("verify", "a", "b", **reader) == expected
    assert do("verify", "a", expect_sha256=SHA.upper(), **reader) == expected


@pytest.mark.parametrize(
    ("code", "call", "options"),
    [
        ("OUTSIDE_ROOTS", ("hash", "../outside"), {}),
        ("OUTSIDE_ROOTS", ("hash", ".callboard/log"), {}),
        ("OUTSIDE_ROOTS", ("verify", "a", "../outside"), {}),
        ("OUTSIDE_ROOTS", ("copy", "a", "out/up/b"), {}),
        ("SCOPE_DENIED", ("copy", "a", "outer"), {}),
        ("SCOPE_DENIED", ("copy", "a", "out/b"), {"scopes": ()}),
        ("SCOPE_DENIED", ("copy", "a", "out/b"), {"write_scopes": ("docs",)}),
        ("TARGET_EXISTS", ("copy", "a", "out/old"), {}),
        ("TARGET_EXISTS", ("copy", "a", "out"), {"overwrite": True}),
        ("TARGET_EXISTS", ("copy", "a", "out/old/b"), {}),
        ("SOURCE_MISSING", ("copy", "none", "out/b"), {}),
        ("SOURCE_MISSING", ("hash", "out"), {}),
        ("SOURCE_MISSING", ("hash", "pipe"), {}),
        ("SOURCE_MISSING", ("verify", "a", "none"), {}),
        ("SOURCE_HASH_MISMATCH", ("copy", "a", "out/b"), {"expect_sha256": "0" * 64}),
        ("SOURCE_HASH_MISMATCH", ("verify", "a", "out/old"), {"expect_sha256": SHA}),
        ("TOO_LARGE", ("copy", "a", "out/b"), {"max_bytes": len(DATA) - 1}),
        ("PERMISSION_DENIED", ("copy", "a", "out/b"), {"permissions": "read"}),
        ("PERMISSION_DENIED", ("copy", "a", "callboard.toml"), {"scopes": (".",)}),
    ],
)
def test_a_refusal_has_its_code_and_changes_nothing(do, folder, code, call, options):
    (folder / "out/up").symlink_to(folder.parent)
    fifo(folder / "pipe")
    before = everything(folder)
    with pytest.raises(Refusal) as refused:
        do(*call, **options)
    assert (refused.value.code, everything(folder)) == (f"MATERIALIZE_{code}", before)


@pytest.mark.parametrize(("op", "expected"), [("copy", None), ("verify", None), ("verify", "abc")])
def test_a_call_that_lacks_an_argument_is_refused(do, op, expected):
    with pytest.raises(Refusal) as refused:
        do(op, "a", expect_sha256=expected)
    assert refused.value.code == "SCHEMA_VIOLATION"


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read and write anything")
@pytest.mark.parametrize(("path", "mode"), [("a", 0o200), ("out", 0o500), ("out/old", 0o400)])
def test_what_the_system_forbids_is_refused(do, folder, path, mode):
    (folder / path).chmod(mode)
    with pytest.raises(Refusal) as refused:
        do("copy", "a", "out/old", overwrite=True)
    (folder / path).chmod(0o700)
    assert refused.value.code == "MATERIALIZE_PERMISSION_DENIED"


def test_a_source_that_changes_midway_leaves_the_target_as_it_was(do, folder, monkeypatch):
    digest_of = module.digest_of

    def then_changed(real):
        digest = digest_of(real)
        (folder / "a").write_text("new")
        return digest

    monkeypatch.setattr(module, "digest_of", then_changed)
    with pytest.raises(Refusal) as refused:
        do("copy", "a", "out/old", overwrite=True)
    assert refused.value.code == "MATERIALIZE_SOURCE_HASH_MISMATCH"
    assert {path.name: path.read_text() for path in (folder / "out").iterdir()} == {"old": "old"}
