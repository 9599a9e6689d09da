"""A long text is stored once for a chain of linked runs, and every reader gets it whole."""

import shutil

import lmdb
import pytest

from callboard import StorageError
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.model_server import MODELS
from support.runs import data_of, dialect, finish

LONG = 'Grüße, "world" \\ \0\x7f\u2028\n\t😀 ' * 2000
DATA = {"rows": [f"row {n}" for n in range(2000)]}
SCRIPT = dialect(
    """const got = await parallel([
      () => agent('text'), () => agent('short'), () => agent('data', {schema: {type: 'object'}})])
    return [got[0].length, got[1], got[2].rows.length, await agent('last', {agentType: 'fail'})]"""
)
AGENTS = {"echo": lambda task: {"text": LONG, "data": DATA}.get(task.prompt, task.prompt)}


def opened(workspace):
    return lmdb.open(str(workspace / ".callboard" / "store"), max_dbs=16, lib_version=0)


def stored(workspace, table):
    with opened(workspace) as env, env.begin() as txn:
        return dict(txn.cursor(env.open_db(table, txn=txn)))


def copies(workspace, piece):
    return sum(
        piece in value for table in (b"events", b"lines") for value in stored(workspace, table).values()
    )


def test_linked_runs_add_no_copy_even_in_a_copied_project(host, tmp_path):
    (old := tmp_path / "old").mkdir()
    with host(AGENTS, workspace=old) as runtime:
        first = finish(runtime, SCRIPT)
        runtime.resume(first.run_id).wait(PATIENCE)
    shutil.move(old, new := tmp_path / "new")
    with host(AGENTS, workspace=new) as runtime:
        run = runtime.resume(first.run_id)
        assert (run.wait(PATIENCE).result, run.wait().cost.cache_hits) == (first.result, 3)
        text, _, data = (hit["result"] for hit in data_of(run, "cache-hit"))
        assert (text["finalText"], data["structured"]) == (LONG, DATA)
        reader, events = Reader(runtime.root), list(run.records())
        for start in range(len(events)):
            assert list(reader.records_from(run.id, start)) == events[start:]
    assert (copies(new, "Grüße".encode()), copies(new, b'"row 1999"')) == (1, 1)


@pytest.mark.parametrize("wire", ["anthropic", "openai"])
def test_a_models_answer_is_stored_once_for_its_conversation_and_its_result(host, serve, tmp_path, wire):
    serve(lambda _: LONG.strip())
    with host(default_agent=None, model=MODELS[wire]) as runtime:
        done = finish(runtime, dialect("return (await agent('talk')).length"))
        reader = Reader(runtime.root)
        assert reader.snapshot(done.run_id).outcome.results[0].final_text == LONG.strip()
        said = bytes(reader.conversation(done.run_id, "task-1")[-1].message)
        assert said.count("Grüße".encode()) == 2000
    assert copies(tmp_path, "Grüße".encode()) == 1


def test_texts_are_removed_with_their_chain_and_with_no_other(host, tmp_path):
    with host(AGENTS) as runtime:
        other, first = finish(runtime, SCRIPT), finish(runtime, SCRIPT)
        linked = runtime.resume(first.run_id).wait(PATIENCE)
        assert runtime.prune(keep=1).deleted == (other.run_id,)
        assert Reader(runtime.root).snapshot(linked.run_id).outcome.results[0].final_text == LONG
        runtime.delete_run(linked.run_id, force=True)
    assert stored(tmp_path, b"lines") == stored(tmp_path, b"events") == {}


def test_a_store_keeps_format_1_until_it_has_a_long_text(host, tmp_path):
    for prompt, format in ("short", b"1"), ("text", b"2"):
        with host(AGENTS) as runtime:
            finish(runtime, dialect(f"await agent('{prompt}')"))
        assert stored(tmp_path, b"meta")[b"format"] == format


def test_a_key_in_a_long_text_is_hidden(host, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-dummy-in-a-long-text-0123456789")
    with host({"echo": lambda _: LONG + key}) as runtime:
        finish(runtime, dialect("await agent('text')"))
    assert (copies(tmp_path, key.encode()), copies(tmp_path, b"[hidden:OPENAI_API_KEY]")) == (0, 1)


@pytest.mark.parametrize("harm", [None, b'1234"changed"'])
def test_a_lost_or_changed_text_is_damage(host, tmp_path, harm):
    with host(AGENTS) as runtime:
        done = finish(runtime, dialect("await agent('text')"))
    [key] = stored(tmp_path, b"lines")
    with opened(tmp_path) as env, env.begin(env.open_db(b"lines"), write=True) as txn:
        assert txn.put(key, harm) if harm else txn.delete(key)
    with pytest.raises(StorageError) as refusal:
        Reader(tmp_path / ".callboard").snapshot(done.run_id)
    assert refusal.value.code == "STORE_DAMAGED"
