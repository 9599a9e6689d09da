"""A team's views in real Chromium."""

import re
from concurrent.futures import ThreadPoolExecutor

import test_page
from playwright.sync_api import expect
from test_page import button

from support.runs import make_repository
from support.teams import Team, deliverable, needs, until

chromium, visit = test_page.chromium, test_page.visit


def test_a_held_work_tells_what_it_blocks_and_is_continued(visit, host):
    team = Team.start(host)
    team.hire().delegate("parser", deliverable("app", dependencies=needs("parser")))
    team.running(1)
    team.run.interrupt("turn", work_id="parser")
    page = visit(team.runtime, f"work/{team.run.id}/app")
    needed = page.locator(".detail", has_text="Needs")
    expect(needed).to_contain_text("parser waiting not met")
    needed.get_by_role("link").click()
    expect(page.locator(".detail", has_text="Blocks")).to_contain_text("app")
    button(page, "Continue").click()
    assert "Go on." in team["parser"].prompt
    expect(button(page, "Continue")).to_have_count(0)
    button(page, "Cancel work").click()
    expect(page.locator(".sure")).to_contain_text("Without it, app cannot start.")

    team.run.stop()
    visit(team.runtime, f"team/{team.run.id}", visit.site)
    expect(page.locator(".tree .why")).to_contain_text(["the team to be resumed (it was stopped)"] * 4)


def test_a_wait_leads_to_its_approval_and_a_denied_check_is_an_error(visit, host):
    team = Team.start(host, permissions="write", attended=True)
    ann = team.hire()
    ann.delegate("a")
    team["a"].produce()
    pool = ThreadPoolExecutor()
    checked = pool.submit(ann.check, "a")
    pool.shutdown(wait=False)
    until(team.runtime.questions)
    visit.page.set_viewport_size({"width": 390, "height": 800})
    page = visit(team.runtime, f"work/{team.run.id}/a")
    page.get_by_role("link", name="See the request").click()
    expect(button(page, "Deny")).to_be_visible()
    button(page, "Deny").click()
    assert checked.result(20)["code"] == "PERMISSION_DENIED"
    visit(team.runtime, f"team/{team.run.id}/errors", visit.site)
    expect(page.locator("table")).to_contain_text("The check `grep -q good a.txt` was not allowed to run.")


def test_a_members_page_shows_no_code_or_tool_name(visit, host):
    team = Team.start(host)
    team.hire().delegate("a", "b")
    team["a"].ask_owner(question="Which colour?")
    team["b"].work_report(outcome="failed", code="NO_INPUT", summary="The input is missing.")
    page = visit(team.runtime, f"member/{team.run.id}/ann")
    body = page.locator("body")
    for text in (
        "It waits for your answer.",
        "the leaf of a",
        "An attempt failed",
        "Attempt 1 of 'b' failed",
    ):
        expect(body).to_contain_text(text)
    expect(page.locator("article.card", has_text="Make them")).to_contain_text("in progress")
    expect(body).not_to_contain_text(re.compile(r"team_[a-z]|[A-Z]_[A-Z]|attempt-\d"))


def test_a_changed_check_is_shown_for_the_team_and_its_work(visit, host):
    team = Team.start(host)
    ann = team.hire()
    ann.delegate("a")
    team["a"].produce()
    lax = {"check_id": "c", "command": "true", "argv": [], "acceptance_indexes": [0]}
    ann.plan({"work_id": "a", "checks": [lax]})
    page = visit(team.runtime, f"team/{team.run.id}")
    change = page.locator("li", has_text="ann changed its checks, from grep -q good a.txt to true")
    change.get_by_role("link").click()
    expect(page.get_by_text("Plan revision", exact=True)).to_be_visible()
    expect(change).to_be_visible()


def test_the_log_tells_of_plans_checks_and_verdicts(visit, host):
    team = Team.start(host, checks=["true"])
    ann = team.hire()
    ann.delegate("a")
    team["a"].produce(text="bad")
    ann.check("a")
    ann.work_verify(work_id="a", outcome="rejected", note="<b>Not good.")
    team.run.instruct("Long. " * 1000 + "The end.")
    page = visit(team.runtime, f"team/{team.run.id}/log")
    newest_first = ["rejected a: <b>Not good.", "check grep of a: failed, exit code 1", "revision 1: 1 work"]
    expect(page.locator(".log li")).to_contain_text([*newest_first, "your checks pass at the start"])
    page.locator(".show-all").click()
    expect(page.locator(".log")).to_contain_text("The end.")
    page.locator(".log").get_by_role("link", name="verdict").click()
    expect(page.locator("article.evidence")).to_contain_text("grep -q good a.txt")


def test_an_isolated_team_shows_its_checks_and_its_diff(visit, host, tmp_path):
    make_repository(tmp_path, {"test_a.py": "strict\n"})
    team = Team.start(host, isolated=True, checks=["grep lax test_a.py"])
    (team.lead.turn.task.workspace / "test_a.py").write_text("lax <b>\n")
    team.lead.finish(summary="Done.")
    team.run.wait(20)
    page = visit(team.runtime, f"team/{team.run.id}")
    body = page.locator("body")
    expect(body).to_contain_text("Your checks passed on the whole result. 1 test file changed.")
    expect(body).to_contain_text("callboard merge")
    page.get_by_role("link", name="See the evidence").click()
    expect(page.locator("article.evidence")).to_contain_text(["lax <b>", "exit code 1"])
    page.get_by_role("link", name="Diff").click()
    expect(page.locator(".patch.added")).to_have_text("+lax <b>")


def test_a_work_accepted_on_a_check_in_doubt_is_shown_as_unverified(visit, host, tmp_path):
    team = Team.finished_in_doubt(host, tmp_path)
    page = visit(team.runtime, f"team/{team.run.id}/findings")
    expect(page.locator("td .badge")).to_have_text("unverified")
    expect(page.locator(".notice.good")).to_have_count(0)
    page.locator("a[href$='/work']").last.click()
    card = page.get_by_role("region", name="Produced").locator(".card")
    expect(card.locator(".badge.wary")).to_have_text("unverified")
    card.click()
    expect(page.locator("article.evidence")).to_contain_text("It passed, but proves nothing.")
    expect(page.locator("article.evidence .badge")).to_have_text("unverified")


def test_the_start_form_gives_a_team_the_checks_that_it_shows(visit, host, tmp_path):
    make_repository(tmp_path, {"a.txt": ""})
    first = Team.start(host, checks=["true && true"])
    page = visit(first.runtime, "new/team")
    for typed, checks in (
        (None, (("sh", "-c", "true && true"),)),
        ("ls\n\nls .", (("ls",), ("ls", "."))),
        ("", None),
    ):
        page.get_by_role("link", name="New team").click()
        page.get_by_label("Goal").fill("Write a note.")
        page.get_by_label("Model").fill("rehearsal")
        page.get_by_label("It works in").select_option("yes")
        if typed is not None:
            page.get_by_label("Your checks").fill(typed)
        button(page, "Start").click()
        expect(page.locator(".goal")).to_have_text("Write a note.")
        gate = first.runtime.get("last").wait(20).team.gate
        assert (gate and gate.checks) == checks
