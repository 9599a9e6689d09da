"""Set-ups that are refused, and requests that fail."""

import os
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from callboard.protocol.errors import Refusal
from callboard.protocol.turns import Answered
from support.model_server import KEY, MODELS, Error, ModelServer, Reply, Verbatim
from support.model_turns import bench_for, both_wires, in_order, scripted


def refusal_of(model, workspace):
    with bench_for(model, workspace) as bench, pytest.raises(Refusal) as refusal:
        bench.turn()
    return refusal.value


@pytest.mark.parametrize(
    ("model", "hint"),
    [
        ("test", "PROVIDER:NAME"),
        ("", "PROVIDER:NAME"),
        ("openai:", "PROVIDER:NAME"),
        ("claude-sonnet-4-5", "'anthropic:claude-sonnet-4-5'"),
        ("antropic:claude-sonnet-4-5", "'anthropic'"),
    ],
)
def test_an_unknown_model_is_refused(model, hint, tmp_path):
    refusal = refusal_of(model, tmp_path)
    assert refusal.code == "UNKNOWN_MODEL"
    assert hint in refusal.message


@pytest.mark.parametrize("value", [None, "", f"{KEY}\n"])
@pytest.mark.parametrize(
    ("model", "variable"),
    [
        ("openai-chat:gpt-5", "OPENAI_API_KEY"),
        ("anthropic:claude-sonnet-5-5", "ANTHROPIC_API_KEY"),
        ("deepseek:deepseek-chat", "DEEPSEEK_API_KEY"),
    ],
)
def test_a_missing_key_is_refused_by_name(model, variable, value, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv(variable, raising=False)
    if value is not None:
        monkeypatch.setenv(variable, value)
    refusal = refusal_of(model, tmp_path)
    assert refusal.code == "MISSING_KEY"
    assert variable in refusal.message
    assert KEY not in refusal.message


def test_a_missing_package_is_refused_with_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "groq", None)
    refusal = refusal_of("groq:llama", tmp_path)
    assert refusal.code == "MISSING_PACKAGE"
    assert "pip install 'pydantic-ai-slim[groq]'" in refusal.message


@pytest.mark.parametrize("url", ["127.0.0.1:8080/v1", "http://127.0.0.1:port/v1"])
def test_a_base_url_that_is_not_one_is_refused(url, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert refusal_of("openai-chat:local", tmp_path).code == "BAD_BASE_URL"


def test_a_local_server_needs_no_key(tmp_path):
    with scripted("openai", tmp_path, in_order("ok")) as (bench, _), pytest.MonkeyPatch.context() as patch:
        patch.delenv("OPENAI_API_KEY")
        assert bench.run() == Answered("ok")


ON_BOTH = [
    (Error(401, f"Incorrect API key provided: {KEY}"), True, "_API_KEY"),
    (Error(403, "Not for you"), True, "denied access"),
    (Error(404, "model: scripted"), True, "no such model"),
    (Verbatim(b"<html>\nNot found\n</html>", 404, "text/html"), True, "base URL"),
    (Error(500, "Oops"), False, "failed (HTTP 500: Oops)"),
    (Error(503, "Down"), False, "again later"),
    (Error(400, "Odd\nrequest " + "x" * 5000), False, "rejected the request"),
    (Error(400, "API key not valid. Please pass a valid API key."), True, "_API_KEY"),
    (Error(400, "invalid api key"), True, "_API_KEY"),
    (Error(400, f"Incorrect API key provided: {KEY}"), True, "_API_KEY"),
    (Error(400, "API key expired. Please renew the API key."), True, "_API_KEY"),
    (Error(400, "No", type="authentication_error"), True, "_API_KEY"),
    (Error(400, "acme/big is not a valid model ID"), True, "model's name"),
    (Error(400, "The model `big` does not exist."), True, "model's name"),
    (Error(400, 'model "big" not found, try pulling it first'), True, "model's name"),
    (Error(400, "Invalid model name passed in model=big"), True, "model's name"),
    (Error(400, "The provided model identifier is invalid."), True, "model's name"),
    (Error(400, "Invalid key 'x' in the schema"), False, "rejected the request"),
    (Error(400, "Invalid schema: property 'api_key' has no type"), False, "rejected the request"),
    (Error(400, "The model called a tool that does not exist"), False, "rejected the request"),
    (Error(400, "Invalid model output"), False, "rejected the request"),
    (Verbatim(b"<html>Hello</html>", 200, "text/html"), True, "web page"),
    (Verbatim(b"\n<!DOCTYPE html>\n<p>It's here" + b"x" * 5000, 200, "text/html"), True, "base URL"),
    (Verbatim(b"<html>Hello</html>", 200, "application/json"), True, "web page"),
    (Verbatim(b"<html>Bad gateway</html>", 502, "text/html"), False, "again later"),
    (Verbatim(b'{"choices": [{"text": "<html>'), False, "not be understood"),
    (Verbatim(b'{"choices": ['), False, "not be understood"),
    (Verbatim(b"{}"), False, "not be understood"),
    (Reply(stop="filter"), False, "content filter"),
]
ON_ONE = {
    "openai": [
        (Error(400, "Model Not Exist"), True, "no such model"),
        (Error(400, "No", "model_not_found"), True, "no such model"),
        (Error(400, "No", "invalid_api_key"), True, "_API_KEY"),
        (Error(400, "Too long", "context_length_exceeded"), False, "context window"),
        (
            Error(400, "request (9000 tokens) is too big", type="exceed_context_size_error"),
            False,
            "context window",
        ),
        (Error(400, "Filtered", "content_filter"), False, "content filter"),
    ],
    "anthropic": [
        (Error(400, "prompt is too long: 250000 tokens > 200000 maximum"), False, "context window"),
    ],
}


@both_wires
def test_a_failed_request_gives_one_clear_line(wire, tmp_path):
    cases = ON_BOTH + ON_ONE[wire]
    with scripted(wire, tmp_path, lambda request: cases[int(request.prompt)][0], max_retries=0) as (bench, _):
        for index, (_, fatal, words) in enumerate(cases):
            end = bench.run(str(index))
            assert words in end.error
            assert end.fatal == fatal, end.error
            assert end.error.startswith(MODELS[wire])
            assert KEY not in end.error
            assert "\n" not in end.error
            assert len(end.error) < 700


def test_a_server_that_rejects_effort_is_fatal(tmp_path):
    rejection = Error(400, "Unsupported parameter", param="reasoning_effort")
    with scripted("openai", tmp_path, in_order(rejection)) as (bench, _):
        end = bench.run(effort="high")
    assert end.fatal
    assert "effort 'high'" in end.error


@both_wires
def test_an_unreachable_server_is_fatal_and_named_without_credentials(wire, tmp_path, monkeypatch):
    # Bound but not listening: connections are refused, and nobody else can take the port.
    with socket.socket() as closed, scripted(wire, tmp_path, in_order(), max_retries=1) as (bench, _):
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with monkeypatch.context() as patch:
            patch.setenv(f"{wire.upper()}_BASE_URL", f"http://ann:hunter2@{address}/v1")
            end = bench.run()
    assert end.fatal
    assert f"cannot connect to the server at http://{address}/v1" in end.error
    assert "hunter2" not in end.error


def test_a_password_in_the_base_url_is_not_stored(tmp_path, monkeypatch):
    with scripted("openai", tmp_path, in_order("ok")) as (bench, server), monkeypatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", server.url.replace("//", "//ann:hunter2@") + "/v1")
        child = bench.start()
        assert child.finish() == Answered("ok")
    assert b"hunter2" not in bytes(child.history[0].message)


def test_only_the_libraries_warnings_are_silenced(tmp_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with scripted("anthropic", tmp_path, in_order("ok")) as (bench, _):
            assert bench.run(model="anthropic:claude-3-haiku-20240307") == Answered("ok")
        warnings.warn("The host's own", stacklevel=1)
    assert [str(each.message) for each in caught if each.category is not ResourceWarning] == [
        "The host's own"
    ]


FRESH_PROCESS = """
import sys, threading
from support.model_turns import bench_for

def loaded():
    heavy = "pydantic_ai openai anthropic bs4 lxml w3lib markdown_it pathspec PIL ray"
    return [name for name in heavy.split() if name in sys.modules]

with bench_for("openai-chat:scripted", sys.argv[1]) as bench:
    print(loaded())
    print(bench.run().text, loaded())
print(threading.active_count())
"""


def test_only_the_needed_sdk_is_loaded_and_only_when_needed(tmp_path):
    with ModelServer(in_order("ok")) as server:
        env = os.environ | server.env | {"PYTHONPATH": str(Path(__file__).parents[1])}
        command = [sys.executable, "-c", FRESH_PROCESS, tmp_path]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.splitlines() == ["[]", "ok ['pydantic_ai', 'openai']", "1"]
