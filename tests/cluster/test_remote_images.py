"""Images reach a model on a worker that lacks the host's disk."""

import sys

from support.command import REPOSITORY
from support.images import images_sent, picture
from support.model_server import MODELS, Call, Reply
from support.runs import data_of, dialect, make_repository


def test_a_worker_shows_a_task_s_images_ignored_files_and_mcp_results(workers, host, serve, tmp_path):
    make_repository(tmp_path, {".gitignore": "ignored.png\n"})
    images = {name: picture(seed=name) for name in ("own.png", "seen.png", "ignored.png", "shot.png")}
    for name, data in images.items():
        (tmp_path / name).write_bytes(data)
    calls = [Call("read", {"path": name}) for name in ("seen.png", "ignored.png")]
    calls.append(Call("mcp__camera__shoot", {"paths": ["shot.png"]}))
    server = serve(lambda request: "Done." if request.responses else Reply(calls=calls))
    camera = {"command": sys.executable, "args": [str(REPOSITORY / "tests/support/image_mcp_server.py")]}
    workers(1)
    runtime = host(ray="test", default_agent=None, model=MODELS["openai"], mcp={"camera": camera})
    run = runtime.start(source=dialect("return agent('Look.', {images: ['own.png']})"))
    assert [each["node"] for each in data_of(run, "agent-started")] == ["node-1"]
    assert images_sent(server.requests[-1].body) == list(images.values())
