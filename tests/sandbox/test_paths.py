import os

import pytest

from callboard.protocol.errors import Refusal
from callboard.protocol.limits import MAX_FILE_BYTES
from callboard.protocol.turns import Access
from callboard.sandbox.files.paths import Bounds, read_text, replace_file, writing
from support.workspaces import fifo, put


def write_bytes(path, data, access):
    with writing(path, Bounds(access)) as real:
        replace_file(real, path, data)


@pytest.fixture
def top(tmp_path):
    put(tmp_path, {"top/a.txt": "inside", "top/.callboard/data": "journal", "top-2/b.txt": "outside"})
    top = tmp_path / "top"
    for name, target in {
        "out": "../top-2",
        "dangling": "../top-2/new.txt",
        "root": ".callboard",
        "loop": "loop",
        "alias": "a.txt",
        "hooks": ".git/hooks",
    }.items():
        (top / name).symlink_to(target)
    return top


@pytest.fixture
def access(top):
    return Access(str(top), "write", data_root=str(top / ".callboard"))


def code_of(function, *arguments):
    with pytest.raises(Refusal) as refusal:
        function(*arguments)
    return refusal.value.code


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("../top-2/b.txt", "PATH_OUTSIDE_WORKSPACE"),
        ("{top}-2/b.txt", "PATH_OUTSIDE_WORKSPACE"),
        ("out/b.txt", "PATH_OUTSIDE_WORKSPACE"),
        ("missing/../out/b.txt", "PATH_OUTSIDE_WORKSPACE"),
        ("dangling", "PATH_OUTSIDE_WORKSPACE"),
        (".callboard/data", "PATH_HIDDEN"),
        ("root/data", "PATH_HIDDEN"),
        ("loop", "FILE_ERROR"),
        ("a.txt/b", "FILE_ERROR"),
        ("a\0", "BAD_PATH"),
        ("\ud800", "BAD_PATH"),
        (".", "NOT_A_FILE"),
    ],
)
def test_neither_reads_nor_writes_out_of_bounds(top, access, path, code):
    path = path.format(top=top)
    assert code_of(read_text, path, access) == code
    assert code_of(write_bytes, path, b"x", access) == code
    assert os.listdir(top / "out") == ["b.txt"]


def test_a_symlink_loop_does_not_hide_a_way_out(top, access):
    code = code_of(write_bytes, "loop/../out/b.txt", b"x", access)
    assert code in ("FILE_ERROR", "PATH_OUTSIDE_WORKSPACE")
    assert (top / "out/b.txt").read_text() == "outside"


def test_absolute_paths_and_links_inside_work(top, access, tmp_path):
    (tmp_path / "linked").symlink_to(top)
    assert read_text(str(top / "a.txt"), Access(str(tmp_path / "linked"), "read")) == "inside"
    write_bytes("alias", b"changed", access)
    assert (top / "alias").is_symlink()
    assert read_text("a.txt", access) == "changed"


def test_a_workspace_inside_the_hidden_folder_reaches_only_itself(top):
    put(top, {".callboard/worktrees/1/a.txt": "copy"})
    access = Access(str(top / ".callboard/worktrees/1"), "read", data_root=str(top / ".callboard"))
    assert read_text("a.txt", access) == "copy"
    assert code_of(read_text, "../../data", access) == "PATH_OUTSIDE_WORKSPACE"


@pytest.mark.parametrize(
    "path", [".git", ".git/config", "sub/.GIT/config", "hooks/pre-commit", "callboard.toml", "real.toml"]
)
def test_what_sets_later_permissions_cannot_be_written(top, access, path):
    (top / "callboard.toml").symlink_to("real.toml")
    assert code_of(write_bytes, path, b"x", access) == "PATH_PROTECTED"


def test_reads_text_without_bom_or_carriage_returns(top, access):
    put(top, {"windows.txt": "\ufeffé\r\nb\r\n", "latin.txt": b"caf\xe9"})
    assert read_text("windows.txt", access) == "é\nb\n"
    assert read_text("latin.txt", access) == "caf\ufffd"


def test_refuses_what_is_not_a_text_file(top, access):
    put(top, {"binary": b"a\0b", "large": b""})
    os.truncate(top / "large", MAX_FILE_BYTES + 1)
    fifo(top / "pipe")
    assert code_of(read_text, "binary", access) == "BINARY_FILE"
    assert code_of(read_text, "large", access) == "FILE_TOO_LARGE"
    assert code_of(read_text, "missing", access) == "FILE_NOT_FOUND"
    assert code_of(read_text, "pipe", access) == "NOT_A_FILE"
    assert code_of(write_bytes, "pipe", b"x", access) == "NOT_A_FILE"
    assert code_of(write_bytes, "new", b"x" * (MAX_FILE_BYTES + 1), access) == "FILE_TOO_LARGE"


def test_a_write_is_atomic(top, access):
    before = sorted(os.listdir(top))
    with (top / "a.txt").open() as reader:
        write_bytes("a.txt", b"new", access)
        assert reader.read() == "inside"
    assert (top / "a.txt").read_text() == "new"
    assert sorted(os.listdir(top)) == before


def test_writes_stay_in_the_write_scopes(top):
    put(top, {"src/old.py": ""})
    (top / "src/link").symlink_to("../a.txt")
    access = Access(str(top), "write", write_scopes=("./src/", "notes.md", "alias"))
    for path in ("src/old.py", "src/new/deep.py", "notes.md"):
        write_bytes(path, b"new", access)
        assert read_text(path, access) == "new"
    for path in ("a.txt", "src-2/a.py", "src/../a.txt", "src/link", "alias", "notes.md.bak"):
        assert code_of(write_bytes, path, b"new", access) == "PATH_OUTSIDE_SCOPES"
    assert read_text("a.txt", access) == "inside"
    nowhere = Access(str(top), "write", write_scopes=())
    assert code_of(write_bytes, "a.txt", b"", nowhere) == "PATH_OUTSIDE_SCOPES"


def test_a_scope_of_everything_still_protects_the_mcp_servers(top):
    access = Access(str(top), "write", write_scopes=(".",))
    write_bytes("a.txt", b"new", access)
    assert code_of(write_bytes, ".mcp.json", b"{}", access) == "PATH_PROTECTED"
