import shutil
import socket
import sys
from types import SimpleNamespace

import lmdb
import pytest
from msgspec.structs import replace

from callboard.host.api.client import Client
from callboard.host.api.socket_format import short_address, socket_path
from callboard.host.operations import doctor
from callboard.protocol.events import StoredEvent
from callboard.protocol.operator_views import ActorView
from callboard.storage import codec
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard

ONE_TASK = "async function run(wf) { return (await wf.runAgent({name: 'a', prompt: 'hi'})).finalText }"
ASKS = "export const meta = {name: 'asks'}\nreturn await ask('Which?')"


@pytest.fixture
def root(tmp_path):
    return tmp_path / ".callboard"


@pytest.fixture
def finished(runtime):
    run = runtime.start(source=ONE_TASK)
    assert run.wait(PATIENCE).status == "completed"
    runtime.close()
    return run.id


def codes(root):
    return [each.code for each in doctor.diagnose(root, root.parent).warnings if each.code != "NO_SANDBOX"]


def asking(runtime):
    run = runtime.start(source=ASKS)
    next(record for record in run.records() if record.event().type == "question-asked")
    return run


def rewrite(root, table, change):
    """Changes the table's last value."""
    with lmdb.open(str(root / "store"), max_dbs=16, lib_version=0) as env, env.begin(write=True) as txn:
        cursor = txn.cursor(env.open_db(table, txn=txn))
        cursor.last()
        cursor.put(cursor.key(), change(cursor.value()))


def test_an_empty_folder_gets_advice_and_stays_empty(tmp_path):
    done = callboard(tmp_path, "doctor", command=[sys.executable, "-X", "importtime", "-m", "callboard"])
    assert done.status == 0
    assert "No default model is set.\n  Remedy: " in done.out
    assert "Commands are not confined" in done.out or "Commands run under bubblewrap" in done.out
    assert "pydantic_ai" not in done.err
    assert list(tmp_path.iterdir()) == []


def test_bad_settings_and_missing_keys_are_named(tmp_path, root, monkeypatch):
    settings = tmp_path / "callboard.toml"
    settings.write_text("modle = 'x'")
    assert "BAD_SETTING" in codes(root)
    settings.write_text("model = 'anthropic:a'\n[tiers]\nfast = 'deepseek:b'\ndeep = 'openai-chat:c'")
    assert codes(root).count("MISSING_KEY") == 3
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://localhost/v1")
    (missing,) = [each for each in doctor.diagnose(root, tmp_path).warnings if each.code == "MISSING_KEY"]
    assert (
        missing.message == "The fast tier's model deepseek:b needs the environment variable DEEPSEEK_API_KEY."
    )


def test_the_machine_is_checked(finished, root, monkeypatch):
    assert "OPEN_TO_OTHERS" not in codes(root)
    (root / "store").chmod(0o755)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert codes(root) == ["NO_MODEL", "NO_GIT", "LITTLE_DISK", "OPEN_TO_OTHERS"]


def test_a_sound_store_passes_and_is_left_alone(finished, tmp_path, root):
    before = (root / "store" / "data.mdb").read_bytes()
    done = callboard(tmp_path, "doctor", "--json")
    assert (done.status, done.json["runsAudited"], done.json["breaches"]) == (0, 1, [])
    assert (root / "store" / "data.mdb").read_bytes() == before


def test_unfinished_work_is_named_until_another_run_takes_it_over(host, tmp_path, root):
    run = asking(first := host())
    assert ("OPEN_QUESTION" in codes(root), "RESUMABLE" in codes(root)) == (True, False)
    first.close()
    done = callboard(tmp_path, "doctor")
    assert (done.status, f"Remedy: callboard resume {run.id}" in done.out) == (0, True)
    (tmp_path / "other.js").write_text(ONE_TASK)
    assert host().resume(run.id, script=str(tmp_path / "other.js")).wait(PATIENCE).status == "completed"
    assert not {"OPEN_QUESTION", "RESUMABLE"} & set(codes(root))


def test_a_commit_between_two_reads_is_no_breach(runtime, root, monkeypatch):
    run, records = asking(runtime), Reader.records

    def after_a_commit(reader, *arguments):
        monkeypatch.setattr(Reader, "records", records)
        assert run.pause()
        return records(reader, *arguments)

    monkeypatch.setattr(Reader, "records", after_a_commit)
    assert doctor.diagnose(root, root.parent).breaches == ()
    assert run.snapshot().status == "paused"


def test_a_silent_host_is_named(root, monkeypatch):
    monkeypatch.setattr(doctor, "_HOST_SECONDS", 0.01)
    socket_path(root).parent.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX) as deaf, short_address(socket_path(root)) as address:
        deaf.bind(address)
        deaf.listen()
        assert "HOST_SILENT" in codes(root)


def test_a_stuck_actor_is_named(root, monkeypatch):
    stuck = ActorView("journal", "Journal", "stuck", 3, 9000, "supervisor", "the disk", stuck_ms=2500)
    monkeypatch.setattr(Client, "actors", lambda _: [stuck])
    messages = [each.message for each in doctor.diagnose(root, root.parent).warnings]
    assert "The Journal actor journal has been stuck for 2.5 s." in messages


def wrong_row(value):
    row = codec.unpack(value, codec.Row)
    return codec.pack(replace(row, snapshot=replace(row.snapshot, total_spawned=7)))


def ends_twice(value):
    records = codec.unpack(value, list[StoredEvent])
    return codec.pack([*records, replace(records[-1], seq=records[-1].seq + 1)])


@pytest.mark.parametrize(
    ("table", "change", "invariant"),
    [
        (b"rows", wrong_row, "row-is-fold"),
        (b"events", ends_twice, "whole-stream"),
        (b"events", lambda value: value[:-1], "sound-store"),
        (b"launches", lambda value: value[:-1], "sound-store"),
        (b"rows", lambda value: value[:-1], "sound-store"),
    ],
)
def test_a_breach_exits_with_1(finished, tmp_path, root, table, change, invariant):
    rewrite(root, table, change)
    done = callboard(tmp_path, "doctor")
    assert (done.status, f"BREACH: {invariant}" in done.out) == (1, True)


def test_a_newer_store_is_an_error_and_no_breach(finished, tmp_path, root):
    with lmdb.open(str(root / "store"), max_dbs=16, lib_version=0) as env, env.begin(write=True) as txn:
        txn.put(b"format", b"999", db=env.open_db(b"meta", txn=txn))
    done = callboard(tmp_path, "doctor")
    assert (done.status, "Upgrade Callboard" in done.err) == (2, True)
