"""OpenTelemetry spans. Each case is a program of its own, since a process sets its provider only once."""

import sys
from textwrap import dedent

from support.command import callboard
from support.model_server import MODELS, Call, Reply, Tokens
from support.runs import dialect, fan_out

PRELUDE = """
import json, sys, threading
from callboard import Runtime
"""
PROVIDER = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

def spans():
    return [json.loads(span.to_json()) for span in exporter.get_finished_spans()]
"""


def output_of(folder, *parts, arguments=()):
    program = "\n".join(map(dedent, parts))
    done = callboard(folder, *arguments, command=[sys.executable, "-c", program])
    assert (done.status, done.err) == (0, "")
    return done.json


def under(parent, spans):
    return [span for span in spans if span["parent_id"] == parent["context"]["span_id"]]


def statuses(spans):
    return [(span["name"], span["attributes"]["callboard.status"]) for span in spans]


def test_run_task_and_request_nest_under_the_callers_span_and_hold_no_text(tmp_path, serve):
    (tmp_path / "a.txt").write_text("secret file")
    last = Reply("secret answer", usage=Tokens(100, 20, cache_read=7))
    serve(lambda request: last if request.tool_results else Call("read", {"path": "a.txt"}))
    source = dialect(
        "return [await agent(' secret'.repeat(20)),"
        " await agent('secret job', {agentType: 'fail', label: 'check'})]"
    )
    program = """
        def fail(task):
            raise ValueError(task.prompt)

        with Runtime(model=sys.argv[2], agents={"fail": fail}) as runtime:
            with trace.get_tracer("shop").start_as_current_span("checkout"):
                run = runtime.start(source=sys.argv[1])
            run.wait()
            print(json.dumps([run.id, spans()]))
    """
    run_id, spans = output_of(tmp_path, PRELUDE, PROVIDER, program, arguments=(source, MODELS["anthropic"]))

    [caller] = [span for span in spans if span["name"] == "checkout"]
    [run] = under(caller, spans)
    asked, failed = under(run, spans)
    requests = under(asked, spans)
    # A provider's SDK may record spans of its own.
    ours = [span for span in spans if span["name"].startswith("callboard.")]
    assert [span["context"]["trace_id"] for span in ours] == [caller["context"]["trace_id"]] * 5
    assert statuses([run, asked, failed]) == [
        ("callboard.run", "completed"),
        ("callboard.task", "completed"),
        ("callboard.task", "failed"),
    ]
    assert [span["status"]["status_code"] for span in (run, asked, failed)] == ["UNSET", "UNSET", "ERROR"]
    assert run["attributes"]["callboard.run.id"] == run_id
    assert failed["attributes"]["callboard.task.name"] == "check"
    assert [span["name"] for span in requests] == ["callboard.model_request"] * 2
    assert requests[1]["attributes"] == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-sonnet-5-5",
        "gen_ai.usage.input_tokens": 107,
        "gen_ai.usage.output_tokens": 20,
    }
    assert "secret" not in str(spans)


def test_an_interrupted_run_and_its_resume_each_get_whole_spans(tmp_path):
    program = """
        entered = threading.Event()

        def hold(task):
            entered.set()
            task.cancelled.wait()

        with Runtime(agents={"gate": hold}) as runtime:
            run = runtime.start(source=sys.argv[1])
            entered.wait()
        run.wait()
        with Runtime(agents={"gate": lambda task: "ok"}) as runtime:
            runtime.resume(run.id).wait()
            runtime.start(source=sys.argv[2]).wait()
        print(json.dumps(spans()))
    """
    spans = output_of(tmp_path, PRELUDE, PROVIDER, program, arguments=(fan_out(1), dialect("throw 'no'")))
    assert statuses(spans) == [
        ("callboard.task", "interrupted"),
        ("callboard.run", "interrupted"),
        ("callboard.task", "completed"),
        ("callboard.run", "completed"),
        ("callboard.run", "failed"),
    ]
    assert spans[1]["attributes"]["callboard.run.id"] == spans[3]["attributes"]["callboard.run.id"]


def test_a_broken_span_processor_does_not_fail_the_run(tmp_path):
    program = """
        import logging
        from opentelemetry.sdk.trace import SpanProcessor

        class Broken(SpanProcessor):
            def on_start(self, span, parent_context=None):
                raise RuntimeError("broken")

        provider.add_span_processor(Broken())
        logging.disable()
        with Runtime(agents={"gate": lambda task: "ok"}) as runtime:
            print(json.dumps(runtime.start(source=sys.argv[1]).wait().result))
    """
    assert output_of(tmp_path, PRELUDE, PROVIDER, program, arguments=[fan_out(1)]) == ["ok"]


def test_without_a_provider_there_is_no_span_and_no_thread(tmp_path):
    program = """
        from opentelemetry import trace

        started = []
        trace.ProxyTracer.start_span = lambda self, name, *_, **__: started.append(name)
        with Runtime(agents={"gate": lambda task: [each.name for each in threading.enumerate()]}) as runtime:
            print(json.dumps([runtime.start(source=sys.argv[1]).wait().result[0], started]))
    """
    threads, started = output_of(tmp_path, PRELUDE, program, arguments=[fan_out(1)])
    assert "MainThread" in threads
    assert "callboard-spans" not in threads
    assert started == []


def test_functions_rehearsals_metrics_and_the_socket_need_no_opentelemetry(tmp_path):
    block = """
        import sys
        sys.modules["opentelemetry"] = sys.modules["opentelemetry.trace"] = None
    """
    program = """
        from callboard import connect

        with Runtime(agents={"gate": lambda task: "ok"}) as runtime:
            real = connect().start(source=sys.argv[1]).wait()
            rehearsed = runtime.start(source=sys.argv[2], model="rehearsal").wait()
            count = runtime.registry.get_sample_value("callboard_children_total", {"status": "completed"})
        print(json.dumps([real.result, rehearsed.status, count]))
    """
    sources = (fan_out(1), dialect("return agent('a')"))
    assert output_of(tmp_path, block, PRELUDE, program, arguments=sources) == [["ok"], "completed", 2]
