"""Install the last commit as a user would, and do the main job with it. It downloads the dependencies.

Each Python that is named (by default 3.11 and 3.13) gets two new environments outside the checkout: one with
a built wheel, and one with a git URL. Only the model is scripted.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.model_server import MODELS, ModelServer
from support.packaging import tracked_files

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
PATIENCE = 900


def run(*command, status=0, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE, **options
    )
    report = f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    assert done.returncode == status, report
    assert "Traceback" not in done.stderr, report
    return done


def interpreter(name):
    """A version such as 3.13, from PATH or pyenv, or the path of a Python."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [shutil.which(name), shutil.which(f"python{name}")]
    if "/" not in name:
        found += pyenv.glob(f"versions/{name}.*/bin/python")
    for python in filter(None, found):
        # pyenv's shim for a version that is not selected is on PATH, and fails.
        if subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    sys.exit(f"There is no Python {name} here. Install it, or name others: tests/install/run.py 3.12")


class Installation:
    """A new environment with the base install, and a project to use it in."""

    def __init__(self, folder, python, target):
        self.bin = folder / "env" / "bin"
        self.project = folder / "project"
        self.project.mkdir(parents=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8"}
        run(python, "-m", "venv", folder / "env")
        run(self.bin / "python", "-m", "pip", "install", "-q", "--no-compile", target, cwd=folder)
        [self.package] = folder.glob("env/lib/python*/site-packages/callboard")

    def callboard(self, *arguments, env=None, status=0):
        command = self.bin / "callboard"
        return run(command, *arguments, cwd=self.project, env=self.env | (env or {}), status=status)

    def snapshot(self, *arguments, **options):
        return json.loads(self.callboard(*arguments, "--json", **options).stdout)


def a_workflow_runs_on_both_wire_formats(installed):
    shutil.copy(HERE / "numbers.js", installed.project)
    for model in MODELS.values():
        with ModelServer(lambda request: f'{{"n": {request.prompt}}}') as server:
            done = installed.snapshot("run", "numbers.js", "--model", model, env=server.env)
        assert (done["result"], len(server.requests)) == (list(range(40)), 40), done


def a_built_in_runs(installed):
    with ModelServer(lambda request: "A verdict.") as server:
        arguments = ["tournament", "--args", "Name it.", "--model", MODELS["openai"]]
        done = installed.snapshot("run", *arguments, env=server.env)
    assert (done["result"], len(server.requests)) == ({"text": "A verdict."}, 4), done


def a_team_is_rehearsed(installed):
    done = installed.snapshot("team", "run", "Add CSV export", "--model", "rehearsal")
    assert (done["status"], list(done["team"]["counts"])) == ("completed", ["accepted"]), done


def the_workbench_is_served(installed):
    command = [installed.bin / "callboard", "serve", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=installed.project, env=installed.env, text=True, **pipes) as server:
        try:
            address, token = server.stdout.readline().strip().split("?token=")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.addheaders = [("Authorization", f"Bearer {token}")]

            def get(path):
                with opener.open(address + path, timeout=PATIENCE) as response:
                    return response.read()

            assets = re.findall(r"assets/([\w.-]+)", get("").decode())
            assert {Path(name).suffix for name in assets} >= {".js", ".css"}, assets
            for name in assets:
                assert get(f"assets/{name}") == (installed.package / "host/web/static" / name).read_bytes()
            assert b"tournament" in get("catalog")
        finally:
            server.terminate()
    assert server.returncode == 128 + signal.SIGTERM, server.returncode


def a_missing_extra_is_named(installed):
    assert "pip install 'callboard[mcp]'" in installed.callboard("mcp", status=2).stderr
    (installed.project / "callboard.toml").write_text('default_agent = "a"\n[acp.a]\ncommand = ["true"]\n')
    assert "pip install 'callboard[acp]'" in installed.callboard("run", "numbers.js", status=1).stderr
    (installed.project / "callboard.toml").unlink()


def the_store_is_sound(installed):
    installed.callboard("doctor")


CHECKS = [
    a_workflow_runs_on_both_wire_formats,
    a_built_in_runs,
    a_team_is_rehearsed,
    the_workbench_is_served,
    a_missing_extra_is_named,
    the_store_is_sound,
]


@contextlib.contextmanager
def reported(title, failures):
    try:
        yield
    except AssertionError as error:
        failures.append(title)
        print(f"FAILED  {title}\n{error}", flush=True)
    else:
        print(f"ok      {title}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=["3.11", "3.13"], help="versions or paths")
    pythons = {name: interpreter(name) for name in parser.parse_args().pythons}
    failures = []
    with tempfile.TemporaryDirectory(prefix="callboard-") as temporary:
        folder = Path(temporary).resolve()
        clone = folder / "clone"
        run("git", "clone", "-q", REPOSITORY, clone)
        run(sys.executable, "-m", "build", "--outdir", folder / "dist", clone)
        [wheel] = folder.glob("dist/*.whl")
        for number, (name, python) in enumerate(pythons.items()):
            for how, target in {"wheel": wheel, "git": f"git+{clone.as_uri()}"}.items():
                installed = Installation(folder / f"{how}-{number}", python, target)
                with reported(f"{name}, {how}: every file is packaged", failures):
                    missing = [
                        file for file in tracked_files(clone) if not (installed.package / file).exists()
                    ]
                    assert not missing, missing
                for check in CHECKS:
                    with reported(f"{name}, {how}: {check.__name__.replace('_', ' ')}", failures):
                        check(installed)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
