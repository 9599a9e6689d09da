"""The page's forms, its request for the token, and its notices, in real Chromium."""

import json

import test_page
from playwright.sync_api import expect
from test_page import button

from support.agents import PATIENCE
from support.runs import dialect
from support.teams import until
from support.workbench import serving

chromium, visit = test_page.chromium, test_page.visit


def ask(visit, runtime, schema):
    script = f"return ask('Well?', {{schema: {json.dumps(schema)}}})"
    run = runtime.start(source=dialect(script), attended=True)
    until(runtime.questions)
    return run, visit(runtime).get_by_role("article")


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


def test_a_big_integer_keeps_its_digits(visit, runtime):
    fields = {"id": {"type": "integer"}, "more": {"type": "array"}}
    run, form = ask(visit, runtime, {"type": "object", "properties": fields})
    form.get_by_label("id").fill("9007199254740993")
    form.get_by_label("more").fill("[12345678901234567891]")
    with visit.page.expect_response("**/answer") as answered:
        button(form, "Answer").click()
    assert '{"id":9007199254740993,"more":[12345678901234567891]}' in answered.value.request.post_data
    assert run.wait(PATIENCE).status == "completed"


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
