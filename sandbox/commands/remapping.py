"""Redirects an unconfined command from the checkout to its worktree, and detects leaks. This blocks."""

import ast
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from urllib.parse import unquote

from ...protocol.turns import WorktreeView
from ...protocol.values import clip, well_formed
from ..git.dependencies import is_python_environment, own_code
from ..git.plumbing import Git
from ..git.worktree_start import edited_submodules

_REMEDY = (
    "Install bubblewrap and leave commands.sandbox on, or give each worktree an environment of its own with"
    " worktree.setup."
)
_PROSE = ("*.md", "*.rst", "*.txt", "*.log", "*.ipynb", "*.lock", "callboard.toml")
_SETUPTOOLS_MAPPING = re.compile(r"^MAPPING\b[^=]*= *(\{.*\})$", re.MULTILINE)
_IGNORES_PYTHONPATH = re.compile(
    r"python[\d.]*\b.*\s-[A-Za-z]*[IE]|\benv\s+-|PYTHONPATH=|\bunset\b|\b[tn]ox\b"
)
_MAX_SCRIPT_BYTES = 64 * 1024
_MADE_AT = re.compile(r"""^\s*(?:export )?VIRTUAL_ENV=['"]?(/[^'"\n]+)""", re.MULTILINE)


def remap(text: str, view: WorktreeView) -> str:
    """Replace each path to the checkout's own files with the worktree's."""
    return _checkout_paths(view).sub(lambda _: view.path, text)


def remapped_environment(
    env: Mapping[str, str], argv: Sequence[str], cwd: str, view: WorktreeView
) -> dict[str, str]:
    """Remap the environment, and put the worktree on PYTHONPATH, which outranks an editable install."""
    changed = {name: value if name == "HOME" else remap(value, view) for name, value in env.items()}
    roots = [str(Path(view.path, root)) for _, root in _editable_roots(changed, argv, cwd, view) if root]
    if roots:
        changed["PYTHONPATH"] = os.pathsep.join(
            dict.fromkeys(filter(None, (changed.get("PYTHONPATH"), *roots)))
        )
    return changed


def doubt_about(
    argv: Sequence[str], cwd: str, env: Mapping[str, str], view: WorktreeView, *, confined: bool
) -> str | None:
    """Why a passed check may have tested other code than what `merge` would take, or None."""
    if edited := edited_submodules(Path(view.path)):
        return (
            f"It ran with changes inside the submodule {well_formed(edited[0])}, which a merge does not"
            " carry. Make them in the submodule's own repository."
        )
    for name in view.borrowed:
        if original := _original_imported_by(name, view):
            return (
                f"It may have run the code in {well_formed(original)}: {well_formed(name)} was copied from"
                " there, and still leads there. Delete that environment here and create it again."
            )
    if not confined:
        argv, env = (
            [remap(word, view) for word in argv],
            {name: remap(text, view) for name, text in env.items()},
        )
    for site in _site_folders(env, argv, cwd, view):
        if copy := _installed_copy(site, view):
            return (
                f"It may have run a copy of your checkout's code, which is installed in {copy}. Install the"
                " project with `pip install -e .` instead."
            )
    if not confined and (cause := next(_leaks(argv, cwd, env, view), None)):
        return f"It may have run your checkout's code and not the worktree's: {well_formed(cause)}. {_REMEDY}"
    return None


def _leaks(argv: Sequence[str], cwd: str, env: Mapping[str, str], view: WorktreeView) -> Iterator[str]:
    tree, named = Git(Path(view.path)), _checkout_paths(view)
    script = _script_text(argv[0], cwd, env)
    if named.search(script.partition("\n")[2]):
        yield f"{clip(argv[0], 200)} names the checkout's path"
    for source, root in _editable_roots(env, argv, cwd, view):
        if root is None:
            yield f"{source} imports from the checkout"
        elif _IGNORES_PYTHONPATH.search(f"{' '.join(argv)}\n{script}"):
            yield f"{source} imports from the checkout, and the command may ignore PYTHONPATH"
        else:
            for name in Git(Path(view.checkout)).fields("ls-files", "--", f"{root}/*.py"):
                if not os.path.lexists(tree.top / name):
                    yield f"{name} is not in the worktree, so {source} would import the checkout's"
    prose = (f":(exclude,glob)**/{each}" for each in _PROSE)
    search = ("-lIF", "--untracked", "--no-exclude-standard", "-e", view.checkout, "--", ".", *prose)
    borrowed = (f":(exclude,literal){name}" for name in view.borrowed)
    for name in tree.fields("grep", *search, *borrowed, accept=1):
        if named.search(os.fsdecode((tree.top / name).read_bytes())) and not _in_own_environment(
            name, tree.top
        ):
            yield f"{name} names the checkout's path"
    for entry in tree.fields("ls-files", "--stage"):
        if entry.startswith("120000") and own_code(tree.top / (name := entry.split("\t", 1)[1]), view):
            yield f"{name} is a link into the checkout"


def _in_own_environment(name: str, tree: Path) -> bool:
    return any(is_python_environment(tree / folder) for folder in PurePath(name).parents)


def _checkout_paths(view: WorktreeView) -> re.Pattern[str]:
    """Matches the checkout's path, unless it goes on to a dependency or to the worktree itself."""
    spared = [*view.borrowed, ".git"]
    if Path(view.path).is_relative_to(view.checkout):
        spared.append(os.path.relpath(view.path, view.checkout))
    end = r"(?![\w.+@-])"
    others = "|".join(map(re.escape, spared))
    return re.compile(rf"(?<![\w.+@]){re.escape(view.checkout)}{end}(?!/(?:{others}){end})")


def _program(name: str, cwd: str, env: Mapping[str, str]) -> str | None:
    return shutil.which(os.path.join(cwd, name) if "/" in name else name, path=env.get("PATH"))


def _script_text(name: str, cwd: str, env: Mapping[str, str]) -> str:
    with suppress(OSError):
        if program := _program(name, cwd, env):
            with open(program, "rb") as file:
                data = file.read(_MAX_SCRIPT_BYTES)
            return os.fsdecode(data) if data.startswith(b"#!") else ""
    return ""


def _site_folders(env: Mapping[str, str], argv: Sequence[str], cwd: str, view: WorktreeView) -> list[Path]:
    """The site-packages folders of each Python that the command is likely to start."""
    shebang = _script_text(argv[0], cwd, env).partition("\n")[0][2:].split()[:1]
    words = (word for each in (*argv, *shebang) for word in each.split() if "/bin/" in word)
    programs = (_program(name, cwd, env) for name in (argv[0], *words, "python", "python3"))
    prefixes = {Path(each).parents[1] for each in programs if each and len(Path(each).parents) > 1}
    prefixes.update(Path(view.checkout, name) for name in view.borrowed)
    prefixes.update(Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name))
    patterns = {
        prefix: ["lib/python*/site-packages", "local/lib/python*/dist-packages"] for prefix in prefixes
    }
    home = Path(os.path.expanduser("~"))
    pyenv = Path(env.get("PYENV_ROOT") or home / ".pyenv")
    if pyenv in patterns:
        patterns[pyenv].append("versions/*/lib/python*/site-packages")
    patterns.setdefault(home, []).extend(
        (".local/lib/python*/site-packages", "Library/Python/*/lib/*/site-packages")
    )
    return sorted(
        {site.resolve() for top, each in patterns.items() for glob in each for site in top.glob(glob)}
    )


def _editable_roots(
    env: Mapping[str, str], argv: Sequence[str], cwd: str, view: WorktreeView
) -> Iterator[tuple[Path, PurePath | None]]:
    """Each editable-install file that points at the checkout, with its import root, if that is known."""
    for site in _site_folders(env, argv, cwd, view):
        for path in (*site.glob("*.pth"), *site.glob("*editable*.py"), *site.glob("_[!_]*.py")):
            text = ""
            with suppress(OSError):
                text = os.fsdecode(path.read_bytes())
            for line in text.splitlines() if path.suffix == ".pth" else ():
                if line.strip() and not line.startswith(("#", "import ")):
                    text = text.replace(line, "", 1)
                    if (root := own_code(site / line.rstrip(), view)) is not None:
                        yield path, root
            if _checkout_paths(view).search(text):
                yield from ((path, root) for root in _mapped_roots(text, view))


def _mapped_roots(finder: str, view: WorktreeView) -> Iterator[PurePath | None]:
    """The import roots in setuptools' editable finder; None for a mapping that PYTHONPATH cannot replace."""
    try:
        mapping: dict[str, str] = ast.literal_eval(_SETUPTOOLS_MAPPING.findall(finder)[0])
    except (IndexError, ValueError, SyntaxError):
        yield None
        return
    for name, target in mapping.items():
        path = own_code(target, view)
        if path is not None:
            yield path.parent if path.name == name else None


def _installed_copy(site: Path, view: WorktreeView) -> Path | None:
    """Find a non-editable install of the checkout's `src/` project, which Python would import instead."""
    for path in site.glob("*.dist-info/direct_url.json") if not site.is_relative_to(view.path) else ():
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            origin = json.loads(path.read_bytes())
            project = own_code(unquote(origin["url"].removeprefix("file://")), view)
            editable = origin["dir_info"].get("editable")
            if project is not None and not editable and Path(view.checkout, project, "src").is_dir():
                return path.parent
    return None


def _original_imported_by(name: str, view: WorktreeView) -> str | None:
    """The original project, if this virtual environment was copied from one and still imports its code."""
    with suppress(OSError):
        made_at = _MADE_AT.search(os.fsdecode(Path(view.checkout, name, "bin/activate").read_bytes()))
        if not (made_at and made_at[1].endswith(f"/{name}")):
            return None
        original = made_at[1].removesuffix(f"/{name}")
        if not original or os.path.samefile(original, view.checkout):
            return None
        spared, end = "|".join(map(re.escape, (view.checkout, made_at[1]))), r"(?![^/'\"\n])"
        named = re.compile(rf"(?<![\w.+@])(?!(?:{spared}){end}){re.escape(original)}{end}")
        # The copy's scripts, such as `pytest`, start the original's interpreter.
        for top in (view.checkout, original):
            for pattern in ("*.pth", "*editable*.py"):
                for path in Path(top, name).glob(f"lib/python*/site-packages/{pattern}"):
                    if named.search(os.fsdecode(path.read_bytes())):
                        return original
    return None
