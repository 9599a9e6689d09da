"""The workbench's event streams, over real connections."""

import json
from contextlib import contextmanager
from itertools import islice
from urllib.request import ProxyHandler, Request, build_opener

from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.runs import fan_out, finish
from support.workbench import serving


def opened(url, token, **headers):
    request = Request(url, headers={"authorization": f"Bearer {token}", **headers})
    return build_opener(ProxyHandler({})).open(request, timeout=PATIENCE)


@contextmanager
def messages(url, token, **headers):
    def parse(response):
        fields = {}
        for line in response:
            if name_and_value := line.decode().rstrip("\r\n"):
                fields.update([name_and_value.split(": ", 1)])
                continue
            if "data" in fields:
                yield fields | {"data": json.loads(fields["data"])}
            fields = {}

    with opened(url, token, **headers) as response:
        yield parse(response)


def test_both_streams_catch_up_after_a_dropped_connection(runtime, gate):
    run = runtime.start(source=fan_out(3))
    gate.wait_for(3)
    with serving(runtime) as site:
        of_run, of_root = f"{site.url}/runs/{run.id}/events", f"{site.url}/events"
        with messages(of_run, site.token) as events, messages(of_root, site.token) as changes:
            seen, first = list(islice(events, 2)), next(changes)
        gate.release("t0")
        with messages(of_run, site.token, **{"last-event-id": seen[-1]["id"]}) as events:
            seen.append(next(events))
            gate.open()
            seen += events
        whole = list(run.events())
        assert seen.pop()["event"] == "end"
        assert [(int(each["id"]), each["data"]["type"]) for each in seen] == [(e.seq, e.type) for e in whole]
        with messages(of_root, site.token, **{"last-event-id": first["id"]}) as changes:
            now = next(changes)["data"]["revision"]
            assert first["data"]["revision"] < now == Reader(runtime.root).revision()
            finish(runtime, fan_out(1, "echo"))
            # Until there is a change, the stream repeats the revision every five seconds.
            revisions = (each["data"]["revision"] for each in islice(changes, PATIENCE // 5))
            assert next(each for each in revisions if each != now) > now
        for after in range(-1, len(whole)):
            with messages(f"{of_run}?after={after}", site.token) as events:
                assert list(events)[:-1] == seen[after + 1 :]
