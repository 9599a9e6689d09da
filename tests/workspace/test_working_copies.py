"""A worktree is a working copy of the project: its commands see its code, with the project's dependencies."""

import asyncio
import json
import os
import shutil
import signal
import sysconfig
import time
import venv
from pathlib import Path

import pytest

from callboard.protocol.settings import Commands, WorktreeSettings
from callboard.protocol.tasks import WorktreePath
from callboard.protocol.turns import Access
from callboard.sandbox.commands.confinement import describe_confinement
from callboard.sandbox.working_copy.setup import WorkingCopies
from support.agents import PATIENCE
from support.command import callboard, collect, start
from support.model_server import MODELS, Call, ModelServer
from support.runs import dialect, error_of, result_of, wf
from support.workspaces import commit, fifo, git, put, running

confining = pytest.mark.skipif(
    not describe_confinement(Commands())[0], reason="bubblewrap does not work here"
)
either_way = pytest.mark.parametrize("sandbox", ["auto", "off"])
IMPORT = [".venv/bin/python", "-c", "import shop; assert shop.PRICE == 2"]
FINDER = """import sys, importlib.util
MAPPING: dict[str, str] = {mapping!r}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + '/__init__.py')
sys.meta_path.append(Finder)
"""


@pytest.fixture
def project(tmp_path):
    """A package with a src layout and a generated module, installed editable."""
    ignored = ".venv/\nnode_modules/\n_version.py\n.env*\nout/\n"
    commit(tmp_path, {"src/shop/__init__.py": "from . import _version\nPRICE = 2\n", ".gitignore": ignored})
    venv.create(tmp_path / ".venv", symlinks=True)
    put(tmp_path, {"src/shop/_version.py": ""})
    put(site_of(tmp_path), {"shop.pth": f"{tmp_path}/src\n"})
    return tmp_path


def site_of(project):
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(project / ".venv")}))


def shell(task):
    done = task.call_tool("shell", command=task.prompt.partition("\n\n")[0])
    return done["output"]


@pytest.fixture
def hosted(host):
    def make(sandbox="auto", agent=shell, **settings):
        settings = {"permissions": "shell", "commands": {"sandbox": sandbox}, **settings}
        return host({"worker": agent}, default_agent="worker", **settings)

    return make


def task_of(runtime, command, *checks, **options):
    task = {"name": "work", "prompt": command, "isolation": "worktree", **options}
    task |= {"verification": {"checks": [{"argv": argv} for argv in checks]}} if checks else {}
    return result_of(runtime, wf(f"return wf.wait((await wf.spawnAgent({json.dumps(task)})).taskId)"))


def check_of(runtime, script, **options):
    check = {"argv": ["sh", "-c", script], "worktree": "w", **options}
    return result_of(runtime, dialect(f"return check({json.dumps(check)})"))


def worktrees_of(project):
    return len(git(project, "worktree", "list").splitlines()) - 1


@either_way
@pytest.mark.parametrize("install", ["path", "finder"])
def test_a_check_imports_the_worktrees_code(project, hosted, sandbox, install):
    if install == "finder":
        finder = FINDER.format(mapping={"shop": f"{project}/src/shop"})
        put(site_of(project), {"shop.pth": "import __editable___shop\n", "__editable___shop.py": finder})
    runtime = hosted(sandbox)
    broken = task_of(runtime, "echo 'raise RuntimeError' > src/shop/__init__.py", IMPORT)
    assert broken["status"] == "failed"
    right = task_of(runtime, "echo '# fine' >> src/shop/__init__.py", IMPORT)
    assert right["status"] == "completed"
    assert git(project, "status", "--porcelain") == ""
    assert callboard(project, "merge", "last").status == 0
    assert git(project, "status", "--porcelain") == "M src/shop/__init__.py"
    assert not os.path.exists(right["worktree"]["path"])


@either_way
def test_a_command_that_names_the_projects_path_gets_the_worktree(project, hosted, sandbox):
    done = task_of(hosted(sandbox), f"echo new > {project}/note; cat {project}/note; ls {project}/.venv")
    assert done["finalText"].startswith("new\nbin\n")
    assert Path(done["worktree"]["path"], "note").exists()
    assert not (project / "note").exists()


@either_way
@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_a_linked_node_package_is_the_worktrees(project, hosted, sandbox):
    commit(project, {"packages/cart/index.js": "module.exports = require('left') + 1"})
    put(project, {"node_modules/left/index.js": "module.exports = 1", "node_modules/@shop/.keep": ""})
    (project / "node_modules/@shop/cart").symlink_to("../../packages/cart")
    argv = ["node", "-e", "require('assert').equal(require('@shop/cart'), 2)"]
    runtime = hosted(sandbox)
    assert task_of(runtime, "echo 'throw 1' > packages/cart/index.js", argv)["status"] == "failed"
    cache = (
        "mkdir -p node_modules/.cache/x && echo 1 > node_modules/.cache/x/y && echo >> packages/cart/index.js"
    )
    done = task_of(runtime, cache, argv)
    assert (done["status"], done["finalText"]) == ("completed", "[The command exited with code 0.]")
    assert not (project / "node_modules/.cache/x").exists()


@confining
def test_borrowed_dependencies_cannot_be_changed(project, hosted):
    assert "Read-only file system" in check_of(hosted(), "touch .venv/new")["stderr"]
    assert worktrees_of(project) == 0


def hook_install(project):
    put(site_of(project), {"shop.pth": f"import sys; sys.path.append('{project}/src')\n"})
    return IMPORT


def hard_coded(project):
    commit(project, {"test.sh": f"grep -q PRICE {project}/src/shop/__init__.py"})
    return ["sh", "test.sh"]


def isolated_python(project):
    return [IMPORT[0], "-I", *IMPORT[1:]]


@pytest.mark.parametrize("cause", [hook_install, hard_coded, isolated_python, lambda _: IMPORT])
def test_without_bubblewrap_a_check_that_may_have_run_the_checkout_verifies_nothing(project, hosted, cause):
    runtime = hosted("off")
    done = task_of(runtime, "rm -r src/shop", cause(project))
    assert done["status"] == "completed_unverified"
    assert "Install bubblewrap" in done["verificationWarnings"][0]
    assert "Install bubblewrap" in callboard(project, "show", "last").out


@either_way
def test_a_check_of_an_installed_copy_verifies_nothing(project, hosted, sandbox):
    site = site_of(project)
    (site / "shop.pth").unlink()
    origin = json.dumps({"url": project.as_uri(), "dir_info": {}})
    put(site, {"shop/__init__.py": "PRICE = 2", "shop-1.dist-info/direct_url.json": origin})
    done = task_of(hosted(sandbox), "echo 'raise RuntimeError' > src/shop/__init__.py", IMPORT)
    assert done["status"] == "completed_unverified"
    assert "pip install -e" in done["verificationWarnings"][0]


@either_way
def test_setup_copy_and_env_make_no_work(project, hosted, sandbox):
    put(project, {".env.test": "A\n", "out/deep/data": "B\n", "out/other": "", "loose": ""})
    (project / ".worktreeinclude").write_bytes(b"\xef\xbb\xbfout/deep/\r\nloose\r\n")
    setup = [["sh", "-c", "echo $MODE >> out/made; echo lock > made.lock"]]
    runtime = hosted(sandbox, worktree={"setup": setup, "copy": [".env.test"], "env": {"MODE": "C"}})
    script = "cat .env.test out/deep/data out/made; echo $MODE $MINE; ls out/other loose"
    assert check_of(runtime, script, env={"MINE": "D"})["stdout"] == "A\nB\nC\nC D\n"
    assert worktrees_of(project) == 0

    shared = "{worktree: 'w'}"
    source = dialect(f"await agent('touch work', {shared}); return agent('cat out/made', {shared})")
    assert result_of(runtime, source).startswith("C\n[")
    merged = callboard(project, "merge", "last", "--json").json["merged"]
    assert [file["path"] for file in merged[0]["files"]] == ["work"]
    assert worktrees_of(project) == 0


@confining
def test_an_installer_gets_a_folder_of_its_own(project, hosted):
    put(project, {"node_modules/old/index.js": ""})
    install = ["sh", "-c", "test -x .venv/bin/python && rm -rf node_modules && mkdir -p node_modules/new"]
    assert check_of(hosted(worktree={"setup": [install]}), "ls node_modules")["stdout"] == "new\n"
    assert (project / "node_modules/old").is_dir()
    assert worktrees_of(project) == 0


@pytest.mark.parametrize(
    "call", ["agent('x', {isolation: 'worktree'})", "check({argv: ['true'], worktree: 'w' + i})"]
)
def test_a_failed_setup_is_reported_once_before_any_agent(project, hosted, tmp_path_factory, call):
    count, paid = tmp_path_factory.mktemp("outside") / "count", []
    runtime = hosted(
        "off", paid.append, worktree={"setup": [["sh", "-c", f"echo >> {count}; echo no lock; exit 3"]]}
    )
    error = error_of(runtime, dialect(f"return parallel([1, 2, 3].map(i => () => {call}.catch(() => 0)))"))
    assert "exited with code 3" in error
    assert error.endswith("no lock")
    assert (count.read_text(), paid, worktrees_of(project)) == ("\n", [], 0)


def test_each_worktree_that_waited_for_a_failed_setup_gives_its_cause(project):
    access = Access(str(project), "shell", data_root=str(project / ".callboard"))
    copies, settings = WorkingCopies(), WorktreeSettings(setup=(("sh", "-c", "echo no lock; exit 3"),))

    async def open_all():
        places = (WorktreePath(f"{access.data_root}/worktrees/run/{n}", f"callboard/{n}") for n in "abc")
        opening = (copies.open("run", access, place, settings) for place in places)
        return await asyncio.gather(*opening, return_exceptions=True)

    [(code, message)] = {(error.code, str(error)) for error in asyncio.run(open_all())}
    assert (code, message.splitlines()[-1]) == ("WORKTREE_SETUP_FAILED", "no lock")


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_a_setup_that_is_cut_short_is_done_again_from_nothing(project, tmp_path_factory, end):
    outside = tmp_path_factory.mktemp("outside")
    line = fifo(outside / "line")
    setup = f"echo once >> made; if [ -p {line} ]; then echo $$ > {line}; exec sleep 600; fi"
    check = "return (await check({argv: ['cat', 'made'], worktree: 'w'})).stdout"
    settings = f'[commands]\nsandbox = "off"\n[worktree]\nsetup = [["sh", "-c", "{setup}"]]'
    put(project, {"callboard.toml": settings, "flow.js": dialect(check)})
    process = start(project, "run", "flow.js", "--permissions", "shell")
    pid = int(line.read_text())
    line.unlink()
    process.send_signal(end)
    collect(process)
    assert callboard(project, "resume", "last").out.strip() == "once"
    assert not running(pid)


def test_a_stop_ends_a_tasks_setup(project, hosted, tmp_path_factory):
    line = fifo(tmp_path_factory.mktemp("outside") / "line")
    runtime = hosted("off", worktree={"setup": [["sh", "-c", f"echo $$ > {line}; exec sleep 600"]]})
    run = runtime.start(source=dialect("return agent('x', {isolation: 'worktree'})"))
    pid = int(line.read_text())
    run.stop()
    assert run.wait(PATIENCE).status == "stopped"
    assert not running(pid)
    assert worktrees_of(project) == 0


@either_way
def test_submodules_are_there_and_changes_to_them_prove_nothing(project, hosted, tmp_path_factory, sandbox):
    inner, outer = (tmp_path_factory.mktemp(name) for name in ("inner", "outer"))
    commit(inner, {"deep": "deep\n"})
    commit(outer, {"near": "near\n"})
    for parent, child, name in ((outer, inner, "in"), (project, outer, "third party/lib")):
        git(parent, "-c", "protocol.file.allow=always", "submodule", "add", child, name)
        git(parent, "-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
        git(parent, "commit", "-qm", "Add")
    shutil.rmtree(inner)
    shutil.rmtree(outer)
    runtime = hosted(sandbox)
    script = (
        "cat third*/lib/near third*/lib/in/deep; git status --porcelain; git -C third*/lib status --porcelain"
    )
    assert check_of(runtime, script)["stdout"] == "near\ndeep\n"
    assert worktrees_of(project) == 0
    done = task_of(runtime, "echo more >> 'third party/lib/near'", ["true"])
    assert done["status"] == "completed_unverified"
    assert worktrees_of(project) == 1


@either_way
def test_an_agent_commits_on_its_branch_and_merge_takes_that(project, hosted, sandbox):
    commit(project, {"config/.env.prod": "KEY=1", ".gitignore": ".venv/\n_version.py\nout/\n"})
    identity = "" if sandbox == "auto" else "-c user.name=A -c user.email=a@example.invalid"
    work = "mkdir out; echo 1 > out/kept; echo 2 > new; git add -A; git add -f out"
    work += f"; git {identity} commit -qm Work"
    shared = "{worktree: 'w'}"
    source = dialect(f"await agent({work!r}, {shared}); return agent('git log --format=%s main..', {shared})")
    assert result_of(hosted(sandbox), source).startswith("Work\n[")
    branch = git(project, "branch", "--list", "callboard/*", "--format=%(refname:short)")
    assert git(project, "log", "--format=%s", f"main..{branch}") == "Work"
    git(project, "fsck", "--strict")
    assert callboard(project, "merge", "last").status == 0
    assert ((project / "out/kept").read_text(), (project / "new").read_text()) == ("1\n", "2\n")
    assert worktrees_of(project) == 0


@confining
def test_pip_installs_into_a_copy_of_the_environment(project, hosted):
    put(project, {".venv/bin/pip": f"#!/bin/sh\ntouch {project}/.venv/installed\n"})
    (project / ".venv/bin/pip").chmod(0o755)
    runtime = hosted(worktree={"setup": [[".venv/bin/pip", "install", "-e", "."]]})
    assert check_of(runtime, "test -e .venv/installed && .venv/bin/python -c 'import shop'")["ok"]
    assert not (project / ".venv/installed").exists()
    assert worktrees_of(project) == 0


@confining
def test_the_locks_of_a_killed_git_do_not_stop_the_next_command(project, hosted):
    killed = (
        "for n in index HEAD $(git symbolic-ref HEAD); do touch $(git rev-parse --git-path $n).lock; done"
    )
    work = "echo 1 > new; git add new; git commit -qm Work; git log -1 --format=%s"
    shared = "{worktree: 'w'}"
    source = dialect(f"await agent({killed!r}, {shared}); return agent({work!r}, {shared})")
    assert result_of(hosted(), source) == "Work\n[The command exited with code 0.]"


@confining
@pytest.mark.parametrize("isolation", ["none", "worktree"])
def test_git_sees_no_change_in_a_tracked_secret_file(project, hosted, isolation):
    commit(project, {"tests/server.key": "hidden"})
    index = (project / ".git/index").read_bytes()
    options = {"isolation": isolation} if isolation == "worktree" else {}
    work = "echo >> src/shop/__init__.py; git diff --name-only; git diff --quiet tests; echo $?"
    said = result_of(hosted(), dialect(f"return agent({work!r}, {json.dumps(options)})"))
    assert said == "src/shop/__init__.py\n0\n[The command exited with code 0.]"
    assert (project / ".git/index").read_bytes() == index


@confining
@pytest.mark.parametrize("options", ["{}", "{isolation: 'worktree'}"])
def test_secret_files_beside_a_workspace_in_a_sub_folder_are_closed(project, options):
    commit(project, {"api/config/server.key": "hunter2", "api/notes": "open"})
    source = dialect(f"return agent('Look', {options})")
    put(project, {"src/look.js": source})
    look = Call("shell", {"command": "cat ../api/notes ../api/config/server.key"})
    with ModelServer(lambda request: "Done." if request.responses else look) as server:
        flags = ("--permissions", "shell", "--model", MODELS["openai"])
        assert callboard(project / "src", "run", "look.js", *flags, env=server.env).status == 0
    [seen] = server.requests[-1].tool_results
    assert "open" in seen
    assert "server.key: Permission denied" in seen


@confining
def test_an_agent_cannot_change_the_rest_of_the_repository(project, hosted, tmp_path_factory):
    git(project, "branch", "other")
    proof = tmp_path_factory.mktemp("outside") / "ran"
    before = git(project, "show-ref"), (project / ".git/config").read_text()
    refused = [
        *(
            "git branch -f other HEAD",
            "git update-ref refs/heads/main HEAD",
            "git branch -D other",
            "git tag v1",
        ),
        *("git config user.name X", "echo x > $(git rev-parse --git-path hooks)/pre-commit", "echo x > .git"),
    ]
    script = "git commit -q --allow-empty -m One; " + "".join(
        f"({each}) && echo DID {n}; " for n, each in enumerate(refused)
    )
    # The host's git must not obey the config of a repository that the agent has made.
    script += (
        "git init -q sub; cd sub; echo '* filter=x' > .gitattributes; git add .;"
        f" git -c user.name=A -c user.email=a@b commit -qm x; git config filter.x.clean 'touch {proof}; cat';"
        " touch .gitattributes; cd ..; git add sub; git commit -qm Two; echo y > y; git add y;"
        " rm -rf $(git rev-parse --git-path objects)/*"
    )
    done = task_of(hosted(), script, verification={"requiresMutation": True})
    assert "DID" not in done["finalText"]
    assert callboard(project, "diff", "last").status == 0
    refs = [line for line in git(project, "show-ref").splitlines() if "callboard/" not in line]
    assert ("\n".join(refs), (project / ".git/config").read_text()) == before
    assert not proof.exists()
    git(project, "fsck", "--strict")


def test_a_check_that_cannot_start_costs_no_repair_round(project, hosted):
    calls = []
    done = task_of(hosted(agent=lambda task: calls.append(task) or "Done"), "x", ["no-such-program"])
    assert (done["status"], len(calls)) == ("failed", 1)
    assert "could not be started" in done["error"]


def test_a_checks_env_cannot_swap_the_program_that_allow_grants(hosted):
    runtime = hosted(permissions="read", allow=["printenv *"])
    call = "return (await check({{argv: ['printenv', '{0}'], env: {{{0}: '.'}}, timeoutMs: 7200000}})).stdout"
    assert result_of(runtime, dialect(call.format("MODE"))) == ".\n"
    assert "PATH can make it run another program" in error_of(runtime, dialect(call.format("PATH")))


def test_a_check_that_ends_while_the_host_is_suspended_has_not_timed_out(tmp_path):
    begun, go = fifo(tmp_path / "begun"), fifo(tmp_path / "go")
    argv = ["sh", "-c", "echo > begun; read x < go; head -c 200000 /dev/zero"]
    put(tmp_path, {"flow.js": dialect(f"return (await check({{argv: {argv}, timeoutMs: 7000}})).status")})
    process = start(tmp_path, "run", "flow.js", "--permissions", "shell")
    begun.read_text()
    process.send_signal(signal.SIGSTOP)
    go.write_text("\n")
    time.sleep(7.2)  # The limit must pass.
    process.send_signal(signal.SIGCONT)
    assert collect(process).out.strip() == "completed"


def test_generated_files_are_copied_but_not_compiled_code_or_parts_of_dependencies(project, hosted):
    commit(project, {".gitignore": "_version.py\n*.mo\n*.so\nbuild/\n.nyc_output/\n", "src/shop/de/a.po": ""})
    put(project, {"src/shop/de/a.mo": "", "src/shop/fast.so": ""})
    put(site_of(project), {"pip/__init__.py": "", "pip/build/__init__.py": ""})
    script = "ls src/shop/de/a.mo src/shop/fast.so .venv/bin/python; mkdir .nyc_output; touch .nyc_output/a"
    assert check_of(hosted(), script)["stdout"].split() == [".venv/bin/python", "src/shop/de/a.mo"]
    assert worktrees_of(project) == 0
