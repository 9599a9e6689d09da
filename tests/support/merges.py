"""Files and changes for tests of `diff` and `merge`."""

from .workspaces import commit, git, put

LINES = "".join(f"{number}\n" for number in range(1, 21))


def everything(folder):
    """Each file with its mode, and the index."""
    paths = (path for path in folder.rglob("*") if ".git" not in path.parts or path.name == "index")
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.read_bytes())
        for path in paths
        if path.is_file()
    }


def files(folder):
    return {name: value for name, value in everything(folder).items() if not name.startswith(".git/")}


def trees(repo):
    return git(repo, "branch", "--list", "callboard/*").count("callboard/")


def every_kind(tree):
    commit(tree, {"committed.txt": "c\n"})
    (tree / "old.txt").rename(tree / "new name.txt")
    (tree / "gone.txt").unlink()
    (tree / "pkg/b.txt").chmod(0o755)
    (tree / "link").symlink_to("a.txt")
    put(tree, {"a.txt": LINES + "end\n", "x.bin": b"\0\xff", "raw.txt": b"\xe9\x1b[2J\r\n"})
    put(tree, {"__pycache__/a.pyc": b"\0", ".mypy_cache/x": ""})
