"""Whole runs with images: the three APIs, batches, resuming, storage and transcripts."""

import base64
import sys

import msgspec
import pytest

from callboard.actors.runs.batches import following, gathering
from callboard.storage.reader import Reader
from callboard.storage.transcript import task_detail
from support.agents import PATIENCE
from support.batch_server import BATCH_MODELS, BatchServer
from support.command import REPOSITORY, callboard
from support.images import images_sent, picture
from support.model_server import MODELS, Call, Error, Reply
from support.runs import data_of, dialect, error_of, finish, make_repository, result_of, wait_for_event
from support.workspaces import put

A, B = picture(seed=1), picture(seed=2)
LOOK = Call("read", {"path": "b.png"})
ONE = dialect("return agent('Compare.', {images: ['a.png']})")


@pytest.fixture(autouse=True)
def _files(tmp_path):
    (tmp_path / "a.png").write_bytes(A)
    (tmp_path / "b.png").write_bytes(B)


@pytest.fixture
def seeing(host):
    return lambda **settings: host(**{"default_agent": None, "model": MODELS["anthropic"]} | settings)


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(gathering, "_TICK_SECONDS", 0.005)
    monkeypatch.setattr(following, "_POLL_SECONDS", (0.02, 0.02))
    with BatchServer(lambda request: "Done." if request.responses else LOOK) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def sent(server):
    return [images_sent(request.body) for request in server.requests]


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("api", BATCH_MODELS)
def test_a_task_sees_its_own_images_and_those_that_it_reads(api, batch, provider, seeing):
    assert result_of(seeing(model=BATCH_MODELS[api], batch=batch), ONE) == "Done."
    assert sent(provider) == [[A], [A, B]]
    assert provider.requests[0].user_texts == ["Compare.", "[Image a.png: PNG, 64x48]"]
    assert len(provider.batches) == 2 * batch


@pytest.mark.parametrize("api", BATCH_MODELS)
def test_batched_reads_of_images_bring_their_folder_s_instructions_once(api, provider, seeing, tmp_path):
    put(tmp_path, {"CLAUDE.md": "At the top.", "ui/AGENTS.md": "In ui."})
    (tmp_path / "ui/b.png").write_bytes(B)
    provider.script = lambda request: Call("read", {"path": "ui/b.png"}) if request.responses < 2 else "Done."
    assert result_of(seeing(model=BATCH_MODELS[api], batch=True), ONE) == "Done."
    bodies = [str(request.body) for request in provider.requests]
    assert [(each.count("At the top."), each.count("In ui.")) for each in bodies] == [(1, 0), (1, 1), (1, 1)]
    assert sent(provider)[-1] == [A, B, B]


@pytest.mark.parametrize("batch", [False, True])
def test_a_model_that_cannot_see_its_task_s_image_is_told_and_the_run_warns(batch, provider, seeing):
    blind = Error(400, "This model does not support image input")
    provider.script = lambda request: blind if images_sent(request.body) else request.prompt
    done = finish(seeing(model=BATCH_MODELS["chat"], batch=batch), ONE)
    assert done.result.startswith("Compare.\n[Image a.png: PNG, 64x48]\n[Not shown: you cannot see images.")
    assert any("cannot see images" in warning for warning in done.warnings)


def test_a_task_whose_own_image_is_refused_fails(serve, seeing):
    server = serve(lambda _: Error(400, "Could not process image"))
    assert result_of(seeing(), ONE) is None
    assert sent(server) == [[A]]


def test_a_format_repair_does_not_pay_for_the_images_again(serve, seeing):
    server = serve(lambda request: "one" if images_sent(request.body) else '{"n": 1}')
    source = dialect("return agent('Count.', {images: 'a.png', schema: {type: 'object'}})")
    assert result_of(seeing(), source) == {"n": 1}
    assert sent(server) == [[A], []]


def test_an_mcp_tool_s_images_are_shown_and_a_bad_one_is_a_note(serve, seeing, tmp_path):
    (tmp_path / "cut.png").write_bytes(A[:3000])
    shoot = Call("mcp__camera__shoot", {"paths": ["cut.png", *["a.png"] * 21]})
    server = serve(lambda request: request.tool_results[0] if request.responses else shoot)
    camera = {"command": sys.executable, "args": [str(REPOSITORY / "tests/support/image_mcp_server.py")]}
    lines = result_of(seeing(mcp={"camera": camera}), dialect("return agent('Shoot.')")).split("\n")
    assert sent(server)[1] == [A] * 20
    assert (lines[0], lines[2]) == ("Done.", "[Image 1: PNG, 64x48]")
    assert "damaged image" in lines[1]
    assert "at most 20" in lines[-1]


def test_a_linked_run_repeats_only_the_task_whose_image_changed(serve, seeing, tmp_path):
    server, runtime = serve(lambda _: "Seen."), seeing()
    source = "for (const path of ['a.png', 'b.png']) await agent('Look.', {images: [path]}); throw Error('x')"
    first = runtime.start(source=dialect(source))
    first.wait(PATIENCE)
    (tmp_path / "b.png").write_bytes(changed := picture(seed=3))
    copies = tmp_path / ".callboard/images" / first.id
    dry = callboard(tmp_path, "resume", first.id, "--dry-run", "--json").json
    assert (len(dry["reused"]), len(dry["first"]), len(list(copies.iterdir()))) == (1, 1, 2)
    second = runtime.resume(first.id)
    second.wait(PATIENCE)
    assert sent(server) == [[A], [B], [changed]]
    assert len(list(copies.iterdir())) == 3
    runtime.prune(keep=0)
    assert not copies.exists()


@pytest.mark.parametrize("lost", [False, True])
def test_an_interrupted_task_goes_on_with_the_image_that_it_began_with(lost, serve, seeing, tmp_path):
    server = serve(lambda request: request.disconnected.wait(PATIENCE) and "Too late.")
    run = (runtime := seeing(handover_seconds=0)).start(source=ONE)
    server.wait_until(lambda: server.requests)
    runtime.close()
    (tmp_path / "a.png").write_bytes(B)
    server.script, runtime = lambda _: "Seen.", seeing()
    if lost:
        next(tmp_path.glob(".callboard/images/*/*")).write_bytes(b"")
        assert runtime.resume(run.id).wait(PATIENCE).result is None
    assert runtime.resume(run.id).wait(PATIENCE).result == "Seen."
    assert sent(server) == [[A], [B if lost else A]]


def test_an_image_is_stored_once_and_transcripts_give_only_its_caption(serve, seeing, tmp_path):
    (tmp_path / "b.png").write_bytes(large := picture((400, 400)))
    serve(lambda request: "Done." if request.responses else LOOK)
    source = "return parallel([1, 2, 3, 4, 5, 6].map(n => () => agent('T' + n, {images: ['a.png']})))"
    run = (runtime := seeing()).start(source=dialect(source))
    assert run.wait(PATIENCE).result == ["Done."] * 6
    detail = task_detail(Reader(runtime.root), run.id, "task-1")
    texts = [each.text for each in detail.conversation if each.role in ("user", "tool-result")]
    assert texts == ["T1\n[Image a.png]", "[Image b.png: PNG, 400x400]"]
    assert len(msgspec.json.encode([detail, list(run.records())])) < 30_000
    runtime.close()
    stored = (runtime.root / "store/data.mdb").read_bytes()
    assert stored.count(base64.urlsafe_b64encode(large)[3000:3100]) == 1
    assert len(list(runtime.root.glob("images/*/*"))) == 1


def test_a_wait_for_approval_keeps_an_earlier_image_without_storing_it_again(serve, seeing, tmp_path):
    (tmp_path / "b.png").write_bytes(large := picture((400, 400)))
    calls = [LOOK, *(Call("write", {"path": name, "content": ""}) for name in "xy")]
    server = serve(lambda request: "Done." if request.responses else Reply(calls=calls))
    with seeing(attended=True) as runtime:
        wait_for_event(run := runtime.start(source=dialect("return agent('Go.')")), "question-asked")
    with seeing(approver=lambda _: True) as runtime:
        assert runtime.resume(run.id).wait(PATIENCE).result == "Done."
    assert sent(server) == [[], [large]]
    stored = (runtime.root / "store/data.mdb").read_bytes()
    assert stored.count(base64.urlsafe_b64encode(large)[3000:3100]) == 1


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("none.png", "does not exist"),
        ("notes.png", "is not a PNG"),
        ("../a.png", "outside the workspace"),
        ("private.png", "closed to agents"),
    ],
)
def test_a_bad_image_costs_nothing_and_spares_the_other_tasks(path, cause, host, tmp_path):
    (tmp_path / "notes.png").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "private.png").write_bytes(A)
    source = f"return parallel(['{path}', 'a.png'].map(p => () => agent(p, {{images: [p]}})))"
    done = finish(host(secrets={"deny": ["private.png"]}), dialect(source))
    assert (done.result, done.total_spawned) == ([None, "a.png"], 1)
    assert any(path in warning and cause in warning for warning in done.warnings)


def test_too_many_images_are_refused_and_so_is_an_acp_agent(host):
    runtime = host(acp={"other": {"command": ["other"]}})
    assert "images" in error_of(runtime, dialect("return agent('x', {images: Array(21).fill('a.png')})"))
    source = dialect("return agent('x', {images: ['a.png'], agentType: 'other'})")
    assert "cannot be given images" in error_of(runtime, source)


def test_a_rehearsal_goes_on_without_an_image_that_is_yet_to_be_made(seeing):
    done = finish(seeing(model="rehearsal"), dialect("return agent('Look.', {images: ['later.png']})"))
    assert (done.status, done.total_spawned) == ("completed", 1)
    assert any("later.png" in warning for warning in done.warnings)


def test_tasks_keep_the_order_of_their_calls(runtime):
    source = (
        "return Promise.all([agent('a', {images: ['a.png']}), agent('b'), agent('c', {images: 'b.png'})])"
    )
    started = data_of(runtime.start(source=dialect(source)), "agent-started")
    assert [(each["taskId"], each["name"]) for each in started] == [
        *(("task-1", "a"), ("task-2", "b"), ("task-3", "c"))
    ]


def test_a_function_gets_the_paths_and_can_read_them(host, tmp_path):
    def look(task):
        [image] = task.call_tool("read", path=task.images[0])["images"]
        return f"{task.images} {image['type']} {base64.b64decode(image['data']) == A}"

    source = dialect(f"return agent('x', {{agentType: 'look', images: ['{tmp_path}/a.png']}})")
    assert result_of(host({"look": look}), source) == "['a.png'] image/png True"


def test_a_shared_worktree_s_image_comes_before_the_checkout_s(serve, seeing, tmp_path):
    make_repository(tmp_path, {".gitignore": "*.png\n"})
    server = serve(lambda _: "Seen.")
    runtime = seeing(agents={"shoot": lambda task: str((task.workspace / "a.png").write_bytes(B))})
    source = """await agent('x', {agentType: 'shoot', worktree: 'ui'})
        return agent('Look.', {worktree: 'ui', images: ['a.png', 'b.png']})"""
    (tmp_path / "b.png").write_bytes(other := picture(seed=3))
    result_of(runtime, dialect(source), permissions="write")
    assert sent(server) == [[B, other]]
