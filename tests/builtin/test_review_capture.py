"""From a real repository to the packets of a review."""

import os
import re

import pytest

from callboard.host.launch.review import review_args
from callboard.protocol.errors import BadInput
from callboard.workflows.review import packets as review_packets
from support.workspaces import commit, git, put

TEN = "".join(f"line {n}\n" for n in range(1, 11))


def text_of(args):
    return "\n".join(packet["text"] for packet in args["packets"])


def headings(args):
    return sorted(re.findall(r"(?m)^=== (.*)", text_of(args)))


def refusal(*arguments, **options):
    with pytest.raises(BadInput) as refused:
        review_args(*arguments, **options)
    return refused.value.code


def test_every_kind_of_change_is_named_and_the_index_is_left_alone(tmp_path):
    files = {"old.py": TEN, "gone": "bye\n", "run": "go\n", "link": "text\n", "edit": "a\nb\n", "dos": "x\n"}
    commit(tmp_path, files | {".gitignore": "ignored\n"})
    (tmp_path / "old.py").rename(tmp_path / "new.py")
    (tmp_path / "gone").unlink()
    (tmp_path / "run").chmod(0o755)
    (tmp_path / "link").unlink()
    (tmp_path / "link").symlink_to("edit")
    put(
        tmp_path, {"edit": "a\ndiff --git a/x b/x\nb\n", "dos": "x\r\n", "logo.png": b"\0\1", "ignored": "no"}
    )
    put(tmp_path, {"huge": "x" * 2**21, "empty": ""})
    commit(tmp_path / "inner", {"a": "a"})
    git(tmp_path, "add", "edit")
    index = (tmp_path / ".git/index").read_bytes()

    args = review_args(tmp_path)

    assert headings(args) == [
        "dos (modified; line endings changed)",
        "edit (modified)",
        "empty (added)",
        "gone (deleted)",
        "huge (added; content left out: over 1 MiB)",
        "inner/ (added; content left out: a repository of its own)",
        "link (its type changed, mode 100644 to 120000, a symbolic link)",
        "logo.png (added; content left out: binary, or over 8 MiB)",
        "new.py (renamed from old.py)",
        "run (modified, mode 100644 to 100755)",
    ]
    assert sorted(each["path"] for each in args["omitted"]) == ["huge", "inner/", "logo.png"]
    assert "=== edit (modified)\n@@ -1,2 +1,3 @@\n1  a\n2 +diff --git a/x b/x\n3  b\n" in text_of(args)
    assert (tmp_path / ".git/index").read_bytes() == index


def test_odd_names_before_the_first_commit(tmp_path):
    git(tmp_path, "init", "-q")
    assert review_args(tmp_path) is None
    names = {"a b": "a b", "-n": "-n", "é:*": "é:*", "x\ny": '"x\\ny"', os.fsdecode(b"\xff"): "\\xff"}
    put(tmp_path, {name: f"in {n}\n".encode() + b"\xfe\n" for n, name in enumerate(names)})
    text = text_of(review_args(tmp_path))
    for n, shown in enumerate(names.values()):
        assert f"=== {shown} (added)\n@@ -0,0 +1,2 @@\n1 +in {n}\n2 +\ufffd" in text


def test_neither_settings_nor_a_sub_folder_change_the_packets(tmp_path):
    commit(tmp_path, {"a/x.py": "one\n\ntwo\n", "b/y.py": TEN, ".gitattributes": "*.py diff=odd\n"})
    put(tmp_path, {"a/x.py": "one\n\nthree\n", "b/é.py": "new\n"})
    (tmp_path / "b/y.py").rename(tmp_path / "b/z.py")
    plain = review_args(tmp_path)
    put(tmp_path, {".git/order": "b/*\n"})
    for setting in (
        *("color.ui=always", "diff.noprefix=true", "diff.external=false", "diff.odd.textconv=false"),
        *("diff.renames=false", "diff.relative=true", "diff.suppressBlankEmpty=true", "diff.context=0"),
        *("core.quotePath=false", "status.showUntrackedFiles=no", "diff.orderFile=.git/order"),
    ):
        git(tmp_path, "config", *setting.split("="))
    inside = review_args(tmp_path / "a")
    assert inside["packets"] == plain["packets"]
    assert "its folder a/" in inside["context"]


def test_a_base_a_commit_and_bad_revisions(tmp_path):
    repo = tmp_path / "repo"
    first = commit(repo, {"first": "1\n"})
    commit(repo, {"on-main": "2\n"})
    git(repo, "checkout", "-qb", "topic", first)
    commit(repo, {"on-topic": "3\n"})
    assert review_args(repo) is None
    put(repo, {"unsaved": "4\n"})
    assert headings(review_args(repo, "main")) == ["on-topic (added)", "unsaved (added)"]
    assert headings(review_args(repo, commit="main")) == ["on-main (added)"]
    assert headings(review_args(repo, commit=first)) == ["first (added)"]
    for name in ("nope", "", "--all", "main..topic", "HEAD:first", "@{upstream}", "0" * 40):
        assert refusal(repo, name) == refusal(repo, commit=name) == "NO_SUCH_COMMIT"
    assert refusal(repo, "main", first) == "BAD_CALL"
    assert refusal(repo, git(repo, "commit-tree", "-m", "Apart", "HEAD^{tree}")) == "NO_MERGE_BASE"
    assert refusal(tmp_path) == "NO_GIT_REPOSITORY"
    git(tmp_path, "clone", "-q", "--depth=1", repo.as_uri(), "shallow")
    assert refusal(tmp_path / "shallow", commit="HEAD") == "NO_SUCH_COMMIT"


def test_a_large_diff_is_split_into_bounded_packets_and_loses_nothing(tmp_path):
    git(tmp_path, "init", "-q")
    lines = [*(f"n{n}" for n in range(5000)), "é" * 70_000]
    put(tmp_path, {"big": "\n".join(lines) + "\n"})
    packets = [packet["text"] for packet in review_args(tmp_path)["packets"]]
    for text in packets:
        assert text.startswith("=== big (added)")
        assert len(text.encode()) <= review_packets.MAX_PACKET_BYTES
        assert len(text.split("\n")) <= review_packets.MAX_PACKET_LINES
        assert max(map(len, text.split("\n"))) <= review_packets.MAX_LINE_CHARS
    whole = "\n".join(text.partition("\n")[2] for text in packets).replace("\n~", "")
    assert whole.split("\n")[1:] == [f"{n} +{line}" for n, line in enumerate(lines, 1)]


@pytest.mark.parametrize(
    ("files", "content"),
    [(2001, ""), (5, ("x" * 99 + "\n") * 9000), (301, "\n" * 1000)],
    ids=["files", "bytes", "packets"],
)
def test_a_diff_past_a_limit_is_refused(tmp_path, files, content):
    git(tmp_path, "init", "-q")
    put(tmp_path, {f"f{n}": content for n in range(files)})
    assert refusal(tmp_path) == "DIFF_TOO_LARGE"


def test_risk_chooses_the_packets_that_get_a_deep_reviewer(tmp_path):
    git(tmp_path, "init", "-q")
    put(tmp_path, {"api/auth.py": "a\n", "api/test_x.py": "b\n", "ui/author.js": "c\n"})
    deep = {
        risk: [
            packet["label"] for packet in review_args(tmp_path, risk=risk)["packets"] if packet["riskFlags"]
        ]
        for risk in ("low", "medium", "high")
    }
    assert deep == {"low": [], "medium": ["api/ source"], "high": ["api/ source", "api/ tests", "ui/ source"]}
