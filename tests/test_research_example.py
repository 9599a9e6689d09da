import json
import re
import shutil
import subprocess
import sys

import pytest

from support.command import REPOSITORY, callboard
from support.model_server import MODELS, Call, Reply

EXAMPLE = REPOSITORY / "examples" / "research"
QUESTION = "Can I take a bicycle on the last ferry to Holm in January?"


@pytest.fixture
def site():
    with subprocess.Popen(
        [sys.executable, EXAMPLE / "server.py", "0"], stdout=subprocess.PIPE, text=True
    ) as it:
        try:
            yield it.stdout.readline().strip()
        finally:
            it.terminate()


def model(request):
    """It knows no URL and no quote: all come from the tools."""
    results = request.tool_results
    if request.prompt.startswith("Research"):
        assert "citing-sources" in json.dumps([request.system, request.body["tools"]])
        if not results:
            return Call("skill", {"name": "citing-sources"})
        assert "word for word" in results[0]
        if len(results) == 1:
            return Call("web_search", {"query": "last ferry launch bicycle"})
        urls = re.findall(r"^http\S+", results[1], re.MULTILINE)
        if len(results) == 2:
            return Reply(calls=[Call("web_fetch", {"url": url}) for url in urls])
        quotes = [re.search(r"[^.\n]*small launch[^.]*", page) for page in results[2:]]
        found = [(url, quote[0].strip()) for url, quote in zip(urls, quotes, strict=True) if quote]
        found.append((urls[0], "Tandems travel free"))
        return json.dumps({"findings": [{"claim": text, "url": url, "quote": text} for url, text in found]})
    if request.prompt.startswith("Fetch"):
        finding = json.loads(request.prompt.partition("\n\n")[2])
        if not results:
            return Call("web_fetch", {"url": finding["url"]})
        return json.dumps({"supported": finding["quote"] in results[0]})
    return request.prompt.rpartition("\n\n")[2]


def test_the_research_cites_the_pages_that_support_it(tmp_path, serve, site):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    settings = tmp_path / "callboard.toml"
    settings.write_text(settings.read_text().replace("http://127.0.0.1:8765", site))
    serve(model)
    done = callboard(
        tmp_path, "run", "research.js", "--web", "--model", MODELS["anthropic"], "--args", QUESTION
    )
    assert done.json == {
        "answer": "[1] From November to March, sailings after 18:00 use the small launch\n"
        "[2] The small launch takes folding bicycles only",
        "sources": [f"[1] {site}/timetable.html", f"[2] {site}/bicycles.html"],
        "dropped": ["Tandems travel free"],
    }
    assert "Warning" not in done.err
