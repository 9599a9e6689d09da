"""A team's work and the run of its workflow, as the commands and the workbench show them."""

import pytest
import test_page
from playwright.sync_api import expect
from rich.console import Console
from test_page import button, link

from callboard.cli.render.live_team import tree
from callboard.storage.reader import Reader
from support.agents import PATIENCE
from support.command import callboard
from support.model_server import Reply
from support.team_model import TeamModel, deliverable
from support.teams import until

chromium, visit = test_page.chromium, test_page.visit

MIGRATE = """export const meta = { name: "migrate", description: "Migrates." };
await parallel([1, 2, 3].map((n) => () => agent(`Migrate part ${n}.`)));
return await ask("Which name?");
"""


@pytest.fixture
def asking(host, serve, tmp_path):
    """A runtime, its team, and the question that the team's workflow asks after three requests."""
    (folder := tmp_path / ".callboard" / "workflows").mkdir(parents=True)
    (folder / "migrate.js").write_text(MIGRATE)
    (tmp_path / "move.txt").write_text("Moved.")
    # The team's end would otherwise cut off a slow last request.
    (tmp_path / "callboard.toml").write_text(f"grace_seconds = {PATIENCE}")
    model = TeamModel([deliverable("move", execution="workflow", workflow="migrate", args={"to": 2})])
    server = serve(lambda request: Reply("Done.") if "Migrate part" in request.prompt else model(request))
    runtime = host(default_agent=None, model="openai-chat:any", permissions="write", allow=["test *"])
    team = runtime.start_team("Move it.")
    until(lambda: (now := team.snapshot()).questions and not now.active_agents)
    return runtime, team, runtime.questions()[0], server


def test_the_commands_lead_both_ways_and_count_each_request_once(asking, tmp_path):
    runtime, team, question, server = asking
    run, short = question.run_id[:12], team.id[:12]

    work = callboard(tmp_path, "team", "show", "last", "move").out
    assert "Waits for a person to answer a question" in work
    assert f"migrate ({run}), running, 3 of 3 tasks done; waiting: a person's answer to {question.id}" in work
    assert f"1 ({run}, revision 1): waiting" in work
    assert f"migrate (for move of {short})" in callboard(tmp_path, "runs").out
    reader, console = Reader(runtime.root), Console(width=200)
    with console.capture() as screen:
        console.print(tree(reader.state(team.id), reader.brief(team.id), 24, [reader.brief(question.run_id)]))
    assert "move  waiting  migrate: 3 of 3 tasks done" in screen.get()

    runtime.close()
    shown = callboard(tmp_path, "show", run).out
    assert (f"team show {short} move" in shown, f"resume {short}" in shown) == (True, True)
    assert f"resume {run}" not in shown
    assert callboard(tmp_path, "answer", question.id, "New").status == 0
    resumed = callboard(tmp_path, "resume", team.id, "--json")
    [attempt] = resumed.json["team"]["works"][0]["attempts"]
    assert (resumed.json["status"], attempt["runId"]) == ("completed", question.run_id)

    requests = len(server.requests)
    assert resumed.json["team"]["usage"]["byWork"]["move"]["requests"] == 3
    [share] = (usage := callboard(tmp_path, "usage", "--json").json)["byRun"]
    assert (usage["total"]["requests"], share["id"], share["spend"]["requests"]) == (
        requests,
        team.id,
        requests,
    )
    shares = callboard(tmp_path, "usage", team.id, "--json").json["byTask"]
    assert sum(each["spend"]["requests"] for each in shares) == requests


def test_the_workbench_leads_both_ways_and_shows_a_question_once(asking, visit):
    runtime, team, question, _ = asking
    page = visit(runtime)
    expect(page.locator(".tile", has_text="Needs you")).to_contain_text("1 question, 0 to resume")
    link(page.locator(".runs"), "move").click()
    card = page.locator("article.card", has_text="3/3")
    expect(card).to_contain_text(f"a person's answer to {question.id}")
    card.get_by_role("link").click()
    expect(button(page, "Stop")).to_be_visible()
    expect(button(page, "Pause")).to_have_count(0)
    link(page, team.id[:12]).click()
    expect(link(page, "The run of move")).to_be_visible()
    page.locator(".question").get_by_role("textbox").fill("New")
    page.locator(".question").get_by_role("button").click()
    assert team.wait(PATIENCE).team.works[0].receipt.summary == "New"
