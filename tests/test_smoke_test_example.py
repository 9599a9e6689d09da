import json
import re
import shutil
import sys

import pytest

from callboard.protocol.settings import Commands
from callboard.sandbox.commands.confinement import describe_confinement
from support.command import REPOSITORY, callboard
from support.model_server import MODELS, Call
from support.workspaces import put

START = f"{sys.executable} -m http.server 8000 --bind 127.0.0.1"


@pytest.mark.skipif(not describe_confinement(Commands())[0], reason="a fixed port needs the sandbox")
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_each_agent_tests_a_server_of_its_own(tmp_path, serve):
    put(tmp_path, {"index.html": "<a href=about.html>About</a>"})

    def tester(request):
        page = re.search(r"test (\S+)\. ", request.prompt)[1]
        if page == "lazy":
            return '{"problems": []}'
        if not request.responses:
            return Call("shell", {"command": re.search("`(.+)`", request.prompt)[1], "background": True})
        id = re.search(r"bg-\w+", request.tool_results[0])[0]
        seen = "\n".join(request.tool_results)
        if "Serving" not in seen:
            return Call("shell_output", {"id": id, "until": "Serving"})
        if "status" not in seen:
            curl = f"curl -s --noproxy '*' -o /dev/null -w 'status %{{http_code}}' 127.0.0.1:8000{page}"
            return Call("shell", {"command": curl})
        if "GET" not in seen:
            return Call("shell_output", {"id": id, "until": "HTTP/1.1"})
        logged = re.findall(r'"(GET \S+) HTTP/1.1" (4\d\d)', seen)
        return json.dumps({"problems": [{"request": line, "problem": code} for line, code in logged]})

    serve(tester)
    done = callboard(
        tmp_path,
        *(
            "run",
            REPOSITORY / "examples/smoke_test.js",
            "--model",
            MODELS["openai"],
            "--permissions",
            "shell",
        ),
        *("--args", json.dumps({"start": START, "areas": ["/index.html", "/about.html", "lazy"]})),
    )
    assert done.json == {"problems": [{"request": "GET /about.html", "problem": "404"}], "untested": ["lazy"]}
