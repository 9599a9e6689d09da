"""The page's forms, its request for the token, and its notices, in real Chromium."""

import json

import test_page
from playwright.sync_api import expect
from test_page import box, button

from support.agents import PATIENCE
from support.runs import dialect, fan_out
from support.teams import Team, until
from support.workbench import serving

chromium, visit = test_page.chromium, test_page.visit


def ask(visit, runtime, schema):
    script = f"return ask('Well?', {{schema: {json.dumps(schema)}}})"
    run = runtime.start(source=dialect(script), attended=True)
    until(runtime.questions)
    return run, visit(runtime).get_by_role("article")


def test_a_question_shows_its_deadline_and_default(visit, runtime):
    runtime.start(source=dialect("return ask('Well?', {timeoutMs: 600000, default: '<b>later</b>'})"))
    until(runtime.questions)
    card = visit(runtime).get_by_role("article")
    expect(card).to_contain_text("it takes the default.")
    expect(card.locator("pre")).to_have_text("<b>later</b>")


def test_a_form_sends_what_was_typed_and_nothing_else(visit, runtime):
    limits = {"type": "object", "required": ["n"], "properties": {"n": {"type": "number"}}}
    fields = {
        "count": {"type": "integer"},
        "limits": limits,
        "note": {"type": ["string", "null"]},
        "size": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "level": {"$ref": "#/$defs/level"},
        "tags": {"type": "array", "items": {"enum": ["red", "blue"]}},
    }
    schema = {"type": "object", "required": ["note", "size", "owner"], "properties": fields}
    run, form = ask(visit, runtime, schema | {"$defs": {"level": {"enum": ["low", "high"]}}})
    expect(form).to_contain_text("any of: red, blue")
    form.get_by_text("Schema", exact=True).click()
    expect(form.locator("pre")).to_contain_text('"required"')
    for number in form.get_by_role("spinbutton").all():
        number.fill("3")
        number.fill("")
    form.get_by_label("note").fill("plain words")
    form.get_by_label("level").select_option(label="high")
    form.get_by_label("owner").fill("Ada")
    button(form, "Answer").click()
    assert run.wait(PATIENCE).result == {"note": "plain words", "size": None, "level": "high", "owner": "Ada"}


ASKS_FOR_IDS = """
meta = {"name": "ids"}
FIELDS = {"id": {"type": "integer"}, "more": {"type": "array"}, "pick": {"enum": [2**53 + 3]}}

async def run(wf):
    return repr(await wf.ask("Which?", schema={"type": "object", "properties": FIELDS}))
"""


def test_a_big_integer_keeps_its_digits(visit, runtime, tmp_path):
    (script := tmp_path / "ids.py").write_text(ASKS_FOR_IDS)
    run = runtime.start(script, attended=True, approved=True)
    form = visit(runtime).get_by_role("article")
    form.get_by_label("id").fill(str(2**53 + 1))
    form.get_by_label("more").fill(f"[{2**63 + 1}]")
    form.get_by_label("pick").select_option(label=str(2**53 + 3))
    button(form, "Answer").click()
    assert run.wait(PATIENCE).result == repr({"id": 2**53 + 1, "more": [2**63 + 1], "pick": 2**53 + 3})


def test_a_bookmark_asks_for_the_token_and_then_shows_its_layout(visit, runtime):
    run = runtime.start(source=dialect("return 1"))
    run.wait(PATIENCE)
    visit.site = site = visit.stack.enter_context(serving(runtime))
    page, bookmark = visit.page, f"{site.url}/#run/{run.id}"
    page.goto(bookmark)
    page.get_by_label("Token").fill("wrong")
    button(page, "Open").click()
    expect(page.get_by_role("alert")).to_contain_text("not this workbench's token")
    page.get_by_label("Token").fill(site.page)
    button(page, "Open").click()
    expect(page.locator("h2")).to_contain_text("completed")
    assert page.url == bookmark
    visit.excuse("status of 401")


def test_the_notice_of_an_outage_goes_when_it_ends(visit, runtime, gate):
    run = runtime.start(source=fan_out(1))
    gate.wait_for(1)
    with serving(runtime) as site:
        page = visit(runtime, f"run/{run.id}", site)
        expect(page.locator(".line-state")).to_have_text("Live")
        box(page).fill("Still here")
    expect(page.locator(".signs")).to_contain_text("Connection lost")
    box(page).press("Enter")
    expect(page.locator(".box .notice")).to_be_visible()
    visit.stack.enter_context(serving(runtime, site.port, token=site.token))
    expect(page.locator(".line-state")).to_have_text("Live")
    expect(page.locator(".box .notice")).to_have_count(0)
    expect(box(page)).to_have_value("Still here")
    visit.excuse("net::ERR_|status of 500")


def test_the_notice_of_a_pause_goes_when_the_team_is_resumed(visit, host):
    team = Team.start(host)
    team.hire()
    team.run.pause()
    page = visit(team.runtime, f"team/{team.run.id}")
    box(page).fill("Keep it short.")
    box(page).press("Enter")
    expect(page.locator(".box .notice")).to_contain_text("paused")
    team.run.resume()
    expect(page.locator(".box .notice")).to_have_count(0)
