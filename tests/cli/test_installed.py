"""Callboard as a user gets it: installed from a wheel or a git URL, away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import threading
import venv
from pathlib import Path

import pytest

from support.agents import PATIENCE
from support.command import REPOSITORY, callboard
from support.model_server import MODELS
from support.packaging import FOLDERS, tracked_files
from support.runs import dialect, git

SCRIPT = dialect("""
    const schema = {type: 'object', required: ['n'], properties: {n: {type: 'integer'}}}
    const ask = n => () => agent(new URL('https://example.com/' + n).pathname.slice(1), {schema})
    return parallel(Array.from({length: 105}, (_, n) => ask(n)))""")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def install(folder, how):
    """Into a new environment, which borrows this one's libraries so that nothing is downloaded."""
    copy = folder / "copy"
    for name in git(REPOSITORY, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (REPOSITORY / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, copy / name)
    if how == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / "dist", copy)
        [target] = (folder / "dist").glob("*.whl")
    else:
        git(copy, "init", "-q")
        git(copy, "add", ".")
        git(copy, "commit", "-qm", "Copy")
        target = f"git+{copy.as_uri()}"
    venv.create(folder / "env", symlinks=True)
    [packages] = (folder / "env" / "lib").glob("python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "env" / "bin" / "python"
    run(python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "-I", target)
    shutil.rmtree(copy)
    return python.with_name("callboard"), packages / "callboard"


@pytest.mark.parametrize(("how", "wire"), [("wheel", "openai"), ("git", "anthropic")])
def test_105_model_agents_peak_at_35_and_answer_in_order(tmp_path, serve, how, wire):
    command, package = install(tmp_path, how)
    shipped = {
        path.relative_to(package) for path in package.rglob("*") if path.suffix != ".pyc" and path.is_file()
    }
    folders = {path.parts[0] for path in shipped if path.parts[1:]}
    assert folders == FOLDERS
    assert [name for name in tracked_files(REPOSITORY) if Path(name) not in shipped] == []

    wave = threading.Barrier(35, timeout=PATIENCE)

    def answer(request):
        wave.wait()
        return f'{{"n": {request.prompt}}}'

    server = serve(answer)
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "many.js").write_text(SCRIPT)
    done = callboard(
        tmp_path / "project", "run", "many.js", "--model", MODELS[wire], "--json", command=[command]
    )
    assert (done.status, done.json["result"]) == (0, [{"n": n} for n in range(105)])
    assert (server.peak, done.json["cost"]["peakConcurrency"], len(server.requests)) == (35, 35, 105)
