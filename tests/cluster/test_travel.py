"""On a worker without the host's disk, a task gets its files by git, and its changes come back."""

import asyncio
import json
import math
import re
import subprocess
import threading
from pathlib import Path

import pytest

from callboard.host.cluster.travel import bundles, snapshots
from callboard.host.operations.diff_and_merge import diff, merge
from callboard.protocol.cluster.travel import BundlePart
from callboard.sandbox.git.exported_commit import ExportedCommit
from callboard.sandbox.git.plumbing import Git
from callboard.sandbox.git.worktree_state import state_at
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.merges import trees
from support.model_server import MODELS, Call, Reply
from support.runs import data_of, dialect
from support.workspaces import commit, git, put

SECRET = "hunter2-very-secret"
EVERY_KIND = (
    "echo c > committed.txt && git add committed.txt && git commit -qm 'By the agent' && rm gone.txt"
    " && chmod +x run.sh && ln -s a.txt link && printf '\\0\\377' > x.bin && echo more >> a.txt"
    " && mkdir -p out/cache && echo report > out/report.md && touch out/cache/CACHEDIR.TAG"
)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    commit(folder, {"a.txt": "old\n", "gone.txt": "", "run.sh": "", ".gitignore": "out/\n*.test\n.venv/\n"})
    return folder


@pytest.fixture
def away(workers, host, project, tmp_path):
    """Makes a host whose workers lack its disk, and keep their files in `nodes`."""
    (tmp_path / "nodes").mkdir()

    def make(count=1, node_env=(), **settings):
        net = workers(count, env={"TMPDIR": str(tmp_path / "nodes"), **dict(node_env)})
        settings = {"workspace": project, "permissions": "shell", **settings}
        return host(ray="test", default_agent=None, model=MODELS["openai"], **settings), net

    return make


def shell(command):
    return Call("shell", {"command": command})


def steps(*calls):
    """A model that makes these calls one by one, and answers with their results. A function gives a call."""

    def model(request):
        if request.responses == len(calls):
            return json.dumps(request.tool_results)
        call = calls[request.responses]
        return call(request) if callable(call) else call

    return model


def start(runtime, **options):
    task = json.dumps({"name": "work", "prompt": "go", "isolation": "worktree", **options})
    body = f"return wf.wait((await wf.spawnAgent({task})).taskId)"
    return runtime.start(source=f"async function run(wf) {{ {body} }}")


def result(run, status="completed"):
    done = run.wait(PATIENCE)
    assert (done.status, done.error) == ("completed", None)
    assert done.result["status"] == status, done.result
    return done.result


def outputs(run):
    return json.loads(result(run)["finalText"])


def warnings(run):
    return " ".join(run.snapshot().warnings)


def merged(run, project):
    reader = Reader(project / ".callboard")
    patches = b"".join(patch for _, patch in diff(reader, run.id, None, binary=False))
    assert merge(reader, run.id, None).ok
    return patches.decode()


def all_on_nodes(tmp_path):
    """The content of every file and every git object on the nodes."""
    nodes = tmp_path / "nodes"
    content = [path.read_bytes() for path in nodes.rglob("*") if path.is_file()]
    for folder in (each for each in nodes.rglob(".git") if each.is_dir()):
        argv = ["git", "--git-dir", folder, "cat-file", "--batch-all-objects", "--batch"]
        content.append(subprocess.run(argv, capture_output=True, check=True).stdout)
    return b"".join(content).decode(errors="replace")


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_every_kind_of_change_comes_back_and_merges(away, serve, project, sandbox):
    git(project, "config", "user.name", "Ada")
    git(project, "config", "user.email", "ada@example.invalid")
    git(project, "tag", "-am", "First", "v1")
    put(project, {"local.test": "copied\n", "unnamed.txt": "", ".venv/pyvenv.cfg": ""})
    looking = shell(f"git describe; cat {project}/local.test; ls unnamed.txt; true")
    server = serve(steps(looking, shell(EVERY_KIND)))
    setup = [["git", "init", "-q", "out/dependency"], ["touch", "set-up", "out/dependency/file"]]
    worktree = {"copy": ["local.test"], "setup": setup}
    runtime, _ = away(worktree=worktree, commands={"sandbox": sandbox})
    checks = [{"argv": ["ls", "set-up", f"{project}/committed.txt"]}]
    run = start(runtime, verification={"requiresMutation": True, "checks": checks})

    done = result(run)
    assert data_of(run, "agent-started")[0]["node"] == "node-1"
    assert json.loads(done["finalText"])[0].startswith("v1\ncopied\n[stderr]\nls: cannot access")
    assert server.requests[0].prompt.endswith(f"Work in this git worktree: {project}")
    tree = Path(done["worktree"]["path"])
    assert tree.is_relative_to(project / ".callboard")
    assert data_of(run, "evidence-recorded")[0]["evidence"]["cwd"] == str(tree)
    assert git(tree, "log", "-1", "--format=%an: %s") == "Ada: By the agent"
    assert {path.name: path.read_text() for path in (tree / "out").iterdir()} == {"report.md": "report\n"}
    assert "brought back" not in warnings(run)

    merged(run, project)
    changes = "M a.txt,  D gone.txt,  M run.sh, ?? committed.txt, ?? link, ?? unnamed.txt, ?? x.bin"
    assert git(project, "status", "--porcelain").splitlines() == changes.split(", ")
    assert (project / "x.bin").read_bytes() == b"\0\xff"


def test_a_worktree_that_ends_unchanged_leaves_nothing_and_a_failed_one_keeps_its_changes(
    away, serve, project, tmp_path
):
    server = serve(steps(shell("touch new"), shell("rm new")))
    runtime, _ = away()
    assert "worktree" not in result(start(runtime))
    assert trees(project) == 0

    server.script = steps(shell("touch new"))
    checks = [{"argv": ["/nowhere/program"]}]
    failed = result(start(runtime, verification={"checks": checks}), "failed")
    assert Path(failed["worktree"]["path"], "new").exists()
    assert not list((tmp_path / "nodes").glob("*/*/tasks/*"))


def test_a_commit_is_packed_once_and_a_later_one_adds_only_what_is_new(away, serve, project, tmp_path):
    commit(project, {"large.txt": "".join(f"{hash(str(n))}\n" for n in range(80_000))})
    serve(steps(shell("git log --format=%s | wc -l")))
    runtime, _ = away(2)
    many = dialect("return parallel([1, 2, 3, 4].map(n => () => agent('go' + n, {isolation: 'worktree'})))")
    assert all(each.startswith('["2') for each in runtime.start(source=many).wait(PATIENCE).result)
    [first] = (project / ".callboard/travel/bundles").iterdir()
    assert first.stat().st_size > 600_000

    commit(project, {"a.txt": "newer\n"})
    assert outputs(start(runtime))[0].startswith("3")
    [later] = {*first.parent.iterdir()} - {first}
    assert later.stat().st_size < 2000
    runtime.close()
    assert not first.parents[1].exists()


def test_secret_files_stay_on_the_host_whether_tracked_or_not(away, serve, project, tmp_path):
    commit(project, {".env": SECRET, "private/notes.txt": SECRET, "open.key": "allowed\n"})
    put(project, {"id_rsa": SECRET})
    seen = []

    def look(_):
        seen.append(all_on_nodes(tmp_path))
        return Call("read", {"path": ".env"})

    server = serve(steps(shell("cat open.key; echo new > a.txt; git commit -qam Mine; touch b.txt"), look))
    runtime, _ = away(secrets={"deny": ["private/"], "allow": ["open.key"]})
    run = start(runtime, verification={"requiresMutation": True})
    done = result(run)
    first, second = json.loads(done["finalText"])
    assert first.startswith("allowed\n[The command exited with code 0")
    assert "closed to agents" in second
    assert "on workers these are empty, and git has no history: .env, private/notes.txt" in warnings(run)
    tree = done["worktree"]["path"]
    assert git(tree, "rev-parse", "HEAD^") == git(project, "rev-parse", "HEAD")
    assert git(tree, "show", "--name-only", "--format=%s").split() == ["Mine", "a.txt"]
    assert ".env" not in merged(run, project)

    server.script = steps(Call("search", {"pattern": "hunter|new"}), look)
    found, refused = outputs(start(runtime, isolation=None, readOnly=True))
    assert (found, "closed to agents" in refused) == ("a.txt:1:new", True)

    git(project, "rm", "-rq", ".env", "private")
    git(project, "commit", "-qm", "Only history has them now")
    server.script = steps(look)
    result(start(runtime))
    assert all("allowed" in each and SECRET not in each for each in seen)


def test_secret_files_that_move_with_their_folder_keep_their_content(tmp_path):
    commit(tmp_path, {"certs/a/server.key": "first", "certs/b/server.key": "second", "open.txt": ""})
    head, repository = git(tmp_path, "rev-parse", "HEAD"), Git(tmp_path)
    exported = ExportedCommit(repository, head, lambda path: path.endswith(".key"), history=True)
    git(tmp_path, "checkout", "-q", exported.commit)
    git(tmp_path, "mv", "certs", "tls")
    git(tmp_path, "commit", "-qm", "Move them")
    away = state_at(repository, git(tmp_path, "rev-parse", "HEAD"))
    home = exported.inward(away)
    assert [git(tmp_path, "show", f"{home.tip}:tls/{each}/server.key") for each in "ab"] == [
        "first",
        "second",
    ]
    assert exported.outward(home) == away


def test_a_sub_folder_of_a_shallow_clone_with_a_submodule(away, serve, project, tmp_path):
    commit(tmp_path / "library", {"lib.txt": "library\n", "server.key": SECRET})
    local = ("-c", "protocol.file.allow=always")
    git(project, *local, "submodule", "add", "-q", str(tmp_path / "library"), "app/vendor")
    commit(project, {"app/main.txt": "main\n"})
    clone = tmp_path / "clone"
    git(tmp_path, *local, "clone", "-q", "--depth=1", "--recurse-submodules", project.as_uri(), str(clone))
    command = "cat main.txt vendor/lib.txt; git log --oneline | wc -l; git status -s; echo new > main.txt"
    serve(steps(shell(command), lambda _: shell(f"echo {SECRET in all_on_nodes(tmp_path)}")))
    runtime, _ = away(workspace=clone / "app")
    run = start(runtime)
    assert [each.split("[")[0] for each in outputs(run)] == ["main\nlibrary\n1\n", "False\n"]
    merged(run, clone / "app")
    assert git(clone, "status", "--porcelain") == "M app/main.txt"


@pytest.mark.parametrize("repository", [True, False])
def test_a_reader_sees_the_checkout_as_it_is_now(away, serve, project, tmp_path, repository):
    put(project, {"a.txt": "uncommitted\n", "out/ignored.txt": "ignored\n", "AGENTS.md": "Be brief."})
    if not repository:
        (project / ".git").rename(tmp_path / "git")
    before = {path: path.read_bytes() for path in project.glob(".git/**/*") if path.is_file()}
    calls = [Call("read", {"path": name}) for name in (f"{project}/a.txt", "out/ignored.txt")]
    calls.append(Call("list", {"glob": "/*.txt"}))
    server = serve(
        lambda request: json.dumps(request.tool_results) if request.responses else Reply(calls=calls)
    )
    runtime, _ = away(permissions="read")
    run = start(runtime, isolation=None)
    assert outputs(run) == ["uncommitted\n", "ignored\n", "a.txt\ngone.txt"]
    assert data_of(run, "agent-started")[0]["node"] == "node-1"
    assert "uncommitted" in all_on_nodes(tmp_path)
    assert "Be brief." in server.requests[0].system
    assert "callboard-node" not in server.requests[0].system

    put(project, {"a.txt": "written since\n", "new.txt": ""})
    (project / "gone.txt").unlink()
    assert outputs(start(runtime, isolation=None)) == ["written since\n", "ignored\n", "a.txt\nnew.txt"]
    assert {path: path.read_bytes() for path in project.glob(".git/**/*") if path.is_file()} == before


def test_a_reader_lists_and_searches_a_link_whatever_it_leads_through(away, serve, project):
    put(project, {"out/ignored.txt": "old\n", "src/b.txt": "old\n"})
    (project / "out/back").symlink_to("../a.txt")
    (project / "linked").symlink_to("src")
    serve(steps(Call("list", {"glob": "it"}), Call("search", {"pattern": "old", "glob": "it"})))
    runtime, _ = away(permissions="read")
    for target in (project / "a.txt", "out/ignored.txt", "out/back", "linked/b.txt"):
        (project / "it").symlink_to(target)
        run = start(runtime, isolation=None)
        assert outputs(run) == ["it", "it:1:old"], target
        assert data_of(run, "agent-started")[0]["node"] == "node-1"
        (project / "it").unlink()


@pytest.mark.parametrize("isolation", [None, "worktree"])
def test_nested_instructions_come_with_a_read(away, serve, project, isolation):
    rule = "---\npaths: '*.py'\n---\nFor Python."
    commit(project, {"src/a.py": "", "src/CLAUDE.md": "For src.", ".claude/rules/python.md": rule})
    server = serve(steps(*(Call("read", {"path": path}) for path in (f"{project}/src/a.py", "src/a.py"))))
    run = start(away(permissions="read")[0], isolation=isolation)
    assert len(outputs(run)) == 2
    assert data_of(run, "agent-started")[0]["node"] == "node-1"
    for text in ("For Python.", "For src."):
        assert [json.dumps(request.body).count(text) for request in server.requests] == [0, 1, 1]


@pytest.mark.parametrize("isolation", [None, "worktree"])
def test_a_package_gets_the_instructions_above_it(away, serve, project, isolation):
    rule = "---\npaths: app/*.py\n---\nFor Python."
    commit(project, {"app/a.py": "", "AGENTS.md": "At the top.", ".claude/rules/python.md": rule})
    server = serve(steps(Call("read", {"path": "a.py"})))
    run = start(away(permissions="read", workspace=project / "app")[0], isolation=isolation)
    assert (len(outputs(run)), data_of(run, "agent-started")[0]["node"]) == (1, "node-1")
    for text, times in {"At the top.": [1, 1], "For Python.": [0, 1]}.items():
        assert [json.dumps(request.body).count(text) for request in server.requests] == times


def test_old_snapshots_are_dropped_on_the_host_and_the_node(away, serve, project, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "_SPARE_KILOBYTES", -math.inf)
    serve(steps(Call("read", {"path": "a.txt"})))
    runtime, _ = away(2, permissions="read")
    for text in ("version one", "version two", "version three"):
        put(project, {"a.txt": text})
        assert outputs(start(runtime, isolation=None)) == [text]
    assert re.findall(r"version (?:one|two|three)", all_on_nodes(tmp_path)) == ["version three"] * 2
    assert len(list((tmp_path / "nodes").glob("**/bundles/*"))) == 1
    [store] = project.glob(".callboard/travel/*/snapshots/*")
    assert store.name == "2.git"


def test_a_pack_that_nobody_reads_is_removed_and_made_again_if_wanted(project, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "_IDLE_SECONDS", 0)
    store = bundles.BundleStore(folder := tmp_path / "bundles")
    part = BundlePart(store.offer(Git(project), [git(project, "rev-parse", "HEAD").strip()]).id, None, 0)

    async def read_twice():
        for _ in range(2):
            assert (await store.read(part)).startswith(b"PACK")
            await asyncio.sleep(0.001)  # Timers fire in order.
            assert list(folder.iterdir()) == []

    asyncio.run(read_twice())


def test_the_next_worker_has_the_edits_and_outputs_that_the_conversation_remembers(away, serve, project):
    commit(project, {".env": SECRET, ".gitignore": "out/\nnode_modules/\n"})
    killed = threading.Event()

    def look(request):
        if not killed.is_set():
            killed.set()
            net.kill(net.ids[0])
            request.disconnected.wait(PATIENCE)
        return shell("git log -1 --format=%s; git status -s; cat out/report.md node_modules/patched.js")

    def read_output(request):
        return Call("read", {"path": request.tool_results[0].split()[-1][:-1], "offset": 100_000})

    patch = Call("write", {"path": "node_modules/patched.js", "content": "patched\n"})
    server = serve(steps(shell(f"{EVERY_KIND}; seq 100000"), patch, look, read_output))
    runtime, net = away()
    run = start(runtime, verification={"requiresMutation": True})
    *_, seen, tail = outputs(run)
    assert seen.startswith(
        "By the agent\n M a.txt\n D gone.txt\n M run.sh\n?? link\n?? x.bin\nreport\npatched\n"
    )
    assert tail == "100000\n"
    assert [request.responses for request in server.requests] == [0, 1, 2, 2, 3, 4]
    assert len(list((project / ".callboard/outputs" / run.id / "task-1").glob("?" * 16))) == 1


def test_a_task_whose_edits_cannot_be_restored_starts_again(away, serve):
    killed = threading.Event()

    def pop(request):
        if not killed.is_set():
            killed.set()
            net.kill(net.ids[0])
            request.disconnected.wait(PATIENCE)
        return shell("git stash pop -q; cat a.txt")

    server = serve(steps(shell("echo new > a.txt; git stash -q"), pop))
    runtime, net = away()
    assert outputs(start(runtime))[1].startswith("new\n")
    assert [request.responses for request in server.requests] == [0, 1, 0, 1, 2]


@pytest.mark.parametrize(
    ("sandbox", "aside"),
    [("auto", "git revert HEAD~1"), ("auto", "git checkout -q HEAD~3"), ("off", "git checkout -q HEAD~3")],
)
def test_a_task_lost_in_the_middle_of_a_git_operation_starts_again_from_before_it(
    away, serve, project, sandbox, aside
):
    commit(project, {"a.txt": "newer\n"})
    save = "git -c user.name=Ada -c user.email=ada@example.invalid commit -qam Step"
    calls = [shell(f"echo 1 > a.txt; {save}; echo 2 > a.txt; {save}"), shell(aside)]

    def model(request):
        if calls:
            return calls.pop(0)
        if request.responses == 2:
            net.kill(net.ids[0])
            request.disconnected.wait(PATIENCE)
            return "Too late."
        return steps(shell("cat a.txt"))(request)

    serve(model)
    runtime, net = away(commands={"sandbox": sandbox})
    assert outputs(run := start(runtime))[0].startswith("2\n")
    assert "starts again from its prompt" in warnings(run)


def test_an_agent_that_upsets_git_loses_no_earlier_step_in_silence(away, serve, project):
    server = serve(steps(shell("touch first"), shell("rm .git")))
    runtime, _ = away(commands={"sandbox": "off"})
    failed = result(start(runtime), "failed")
    assert failed["error"].startswith("Its last changes could not be brought back from its worker: git")
    assert Path(failed["worktree"]["path"], "first").exists()

    server.script = steps(shell("git checkout -q --orphan fresh; touch first"))
    assert Path(result(run := start(runtime))["worktree"]["path"], "first").exists()
    assert "left something that cannot be brought back" in warnings(run)

    server.script = steps(shell("git gc -q; grep callboard/ $(git rev-parse --git-path packed-refs) | wc -l"))
    assert outputs(start(runtime))[0].startswith("0\n")


def test_an_interrupted_task_goes_on_with_or_without_workers(away, host, serve, project):
    reached = threading.Semaphore(0)
    held = set()

    def hold_once(call):
        def step(request):
            if request.responses not in held:
                held.add(request.responses)
                reached.release()
                request.disconnected.wait(PATIENCE)
            return call

        return step

    last = shell("cat a.txt out/b set-up")
    first, second = "echo 1 >> a.txt; mkdir out; echo 1 > out/b", "echo 2 | tee -a a.txt out/b"
    serve(steps(shell(first), hold_once(shell(second)), hold_once(last)))
    settings = {"worktree": {"setup": [["sh", "-c", "echo ready > set-up"]]}}
    runtime, _ = away(**settings)
    run = start(runtime)
    assert reached.acquire(timeout=PATIENCE)
    runtime.close()

    runtime = host(
        workspace=project, default_agent=None, model=MODELS["openai"], permissions="shell", **settings
    )
    runtime.resume(run.id)
    assert reached.acquire(timeout=PATIENCE)
    runtime.close()

    runtime, _ = away(**settings)
    run = runtime.resume(run.id)
    assert outputs(run)[2].startswith("old\n1\n2\n1\n2\nready\n")
    assert "set-up" not in merged(run, project)


def test_a_project_that_needs_a_git_filter_stays_with_the_host(away, serve, project):
    git(project, "config", "filter.rot.clean", "tr a-z b-za")
    git(project, "config", "filter.rot.smudge", "tr b-za a-z")
    commit(project, {".gitattributes": "*.rot filter=rot\n", "a.rot": "plain\n"})
    serve(steps(Call("read", {"path": "a.rot"})))
    runtime, _ = away()
    assert outputs(start(runtime)) == ["plain\n"]


def test_a_node_without_git_reads_through_the_host_and_leaves_it_the_worktrees(away, serve, tmp_path):
    serve(steps(Call("read", {"path": "a.txt"})))
    runtime, _ = away(permissions="read", node_env={"PATH": str(tmp_path)})
    run = start(runtime, isolation=None)
    assert (outputs(run), data_of(run, "agent-started")[0]["node"]) == (["old\n"], "node-1")
    run = start(runtime)
    assert outputs(run) == ["old\n"]
    assert "their workspace cannot travel. git init failed" in warnings(run)


def test_a_worker_keeps_its_temporary_files_in_the_folder_that_goes_with_it(away, serve, tmp_path):
    serve(steps(Call("write", {"path": "new.txt", "content": "new\n"})))
    runtime, _ = away()
    changed = (tmp_path / "nodes").stat().st_mtime_ns
    assert result(start(runtime))["worktree"]
    assert (tmp_path / "nodes").stat().st_mtime_ns == changed


def test_a_fork_has_the_edits_that_were_made_on_a_worker(away, serve, project):
    serve(lambda request: "done" if request.responses else shell(f"cp a.txt {request.prompt.split()[0]}.txt"))
    runtime, _ = away()
    script = dialect("for (const label of ['one', 'two']) await agent(label, {label, isolation: 'worktree'})")
    run = runtime.start(source=script)
    assert run.wait(PATIENCE).status == "completed"
    merged(run, project)
    commit(project, {"a.txt": "new\n"})
    git(project, "gc", "-q", "--prune=now")
    fork = runtime.fork(run.id, before="two")
    first, second = (Path(each.worktree.path) for each in fork.wait(PATIENCE).outcome.results)
    assert [bool(each.get("worker")) for each in data_of(fork, "agent-started")] == [True]
    assert ((first / "one.txt").read_text(), (second / "two.txt").read_text()) == ("old\n", "old\n")
    assert fork.id in str(first)
