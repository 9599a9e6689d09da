"""`doctor --model`, and the notice about a deprecated model."""

import dataclasses
import os
from datetime import date
from types import SimpleNamespace

import pytest
from pydantic_ai.profiles import ModelDeprecation

from callboard.agents.model.deprecation import deprecation_notice
from support.command import callboard
from support.model_server import KEY, Call, Error, ModelServer, Reply, Tokens

LIVE, RETIRED = "anthropic:claude-sonnet-5-5", "anthropic:claude-sonnet-4-5"
FEATURES = ["text", "tool call", "parallel calls", "structured output", "caching", "usage", "prices"]


def capable(request):
    if request.tools and not request.tool_results:
        return Reply(calls=[Call(name, {"city": "Paris"}) for name in request.tools])
    if "capital" in request.prompt:
        return Reply('```json\n{"city": "Paris"}\n```')
    return Reply("Hello", usage=Tokens(cache_read=1100 if "Count" in request.prompt else 0))


def doctor(folder, script, model, *options):
    with ModelServer(script) as server:
        done = callboard(folder, "doctor", "--model", model, *options, env=os.environ | server.env)
    return done, server.requests


def unmet(done):
    checks = done.json["model"]["checks"]
    assert [check["feature"] for check in checks] == FEATURES
    assert all(check["remedy"] for check in checks if check["status"] in ("warning", "failed"))
    return {check["feature"]: check["status"] for check in checks if check["status"] != "ok"}


def test_a_capable_model_passes_after_the_cost_is_stated(tmp_path):
    done, requests = doctor(tmp_path, capable, LIVE)
    lines = done.out.splitlines()
    (stated,) = [at for at, line in enumerate(lines) if "may cost up to" in line]
    assert done.status == 0
    assert "USD" in lines[stated]
    assert [line[:27].split(maxsplit=1) for line in lines[stated + 1 : -1]] == [
        ["ok", f"{feature:<19}"] for feature in FEATURES
    ]
    assert lines[-1].startswith(f"Made {len(requests)} requests: 2,305 tokens, about 0.0")
    assert all(request.body["max_tokens"] <= 1024 for request in requests)
    assert "cache_control" in requests[-1].body["system"][-1]
    assert "No default model" not in done.out
    assert not list(tmp_path.iterdir())


def test_what_tasks_can_do_without_is_only_a_warning(tmp_path):
    def plain(request):
        if "response_format" in request.body:
            return Error(400, "response_format is not supported")
        reply = capable(request)
        return dataclasses.replace(reply, calls=reply.calls[:1], usage=None)

    done, requests = doctor(tmp_path, plain, "openai-chat:scripted", "--json")
    assert done.status == 0
    assert unmet(done) == dict.fromkeys(["parallel calls", "caching", "usage", "prices"], "warning")
    assert done.json["model"]["requests"] == len(requests) == 8
    assert "at no known price" in done.err


@pytest.mark.parametrize(
    "reply",
    [Reply("Sure! \x1b[2J"), Reply(calls=[Call("get_weather", '{"city": ')]), Reply(calls=[Call("x")])],
)
def test_a_model_that_cannot_call_tools_or_keep_to_a_schema_fails(tmp_path, reply):
    def weak(request):
        return reply if request.tools or "capital" in request.prompt else capable(request)

    done, _ = doctor(tmp_path, weak, LIVE, "--json")
    assert done.status == 1
    assert unmet(done) == {"tool call": "failed", "parallel calls": "warning", "structured output": "failed"}
    assert "\x1b" not in done.err


def test_a_server_that_ignores_the_token_limit_is_noticed(tmp_path):
    def long_winded(request):
        return dataclasses.replace(capable(request), usage=Tokens(output=60, cache_read=1100))

    assert unmet(doctor(tmp_path, long_winded, LIVE, "--json")[0]) == {"usage": "warning"}


def test_a_wrong_key_costs_one_request(tmp_path):
    done, requests = doctor(tmp_path, lambda _: Error(401, f"Wrong key {KEY}"), LIVE, "--json")
    assert (done.status, len(requests)) == (1, 1)
    assert unmet(done) == {"text": "failed"} | dict.fromkeys(FEATURES[1:-1], "skipped")
    assert "Check ANTHROPIC_API_KEY" in done.err
    assert KEY not in done.out + done.err


@pytest.mark.parametrize(
    ("model", "cause"),
    [(LIVE, "ANTHROPIC_API_KEY"), ("sonnet5", "not the name of a model"), ("rehearsal", "makes no requests")],
)
def test_a_model_that_cannot_be_used_is_refused(tmp_path, model, cause):
    done = callboard(tmp_path, "doctor", "--model", model, "--json")
    assert done.status == 2
    assert cause in done.err


def test_doctor_gives_the_notice_of_a_retired_model(tmp_path):
    done, _ = doctor(tmp_path, lambda _: Error(404, "model: claude-sonnet-4-5"), RETIRED)
    assert f"{RETIRED} was retired on 2026-11-30. Use {LIVE} instead." in done.out


@pytest.mark.parametrize(
    ("facts", "notice"),
    [
        ({}, "p:m is deprecated. See URL"),
        (
            {"retirement_date": date(2999, 1, 2), "rerouted_to": "n", "replacement": "o"},
            "p:m is deprecated, and will be retired on 2999-01-02. Once it is retired, n"
            " answers in its place. Use p:o instead. See URL",
        ),
    ],
)
def test_the_notice_of_a_model_that_is_still_served(facts, notice):
    model = SimpleNamespace(profile={"deprecation": ModelDeprecation(source_url="URL", **facts)})
    assert deprecation_notice("p:m", model) == notice


@pytest.mark.parametrize("answer", ["Hello", Error(404, "model: claude-sonnet-4-5")])
def test_a_run_gives_the_notice_once(tmp_path, answer):
    script = "export const meta = { name: 'two', description: 'd' }\nawait agent('a')\nawait agent('b')"
    (tmp_path / "two.js").write_text(script)
    with ModelServer(lambda _: answer) as server:
        done = callboard(tmp_path, "run", "two.js", "--model", RETIRED, "--json", env=os.environ | server.env)
    (notice,) = done.json["warnings"]
    assert f"was retired on 2026-11-30. Use {LIVE} instead." in notice
    assert notice in done.err
