"""Reading the page, in real Chromium: its graph, a phone's width, long lists and long texts."""

import json
import random
import threading
from queue import Queue

import pytest
import test_page
from playwright.sync_api import expect
from test_page import box, button, link, status, tab

from support.agents import PATIENCE
from support.images import picture
from support.model_server import Call, Reply
from support.runs import dialect, fan_out, finish, make_repository
from support.teams import Team, deliverable, needs

chromium, visit = test_page.chromium, test_page.visit

PHONE = {"width": 375, "height": 700}
POINTS_UNDER_CARDS = """() => {
  const origin = document.querySelector('.graph svg').getBoundingClientRect()
  const cards = [...document.querySelectorAll('.graph .card')].map(card => card.getBoundingClientRect())
  let found = 0
  for (const path of document.querySelectorAll('.graph path[class]'))
    for (let along = 0; along < path.getTotalLength(); along += 8) {
      const point = path.getPointAtLength(along), x = origin.x + point.x, y = origin.y + point.y
      found += cards.some(c => x > c.left + 1 && x < c.right - 1 && y > c.top && y < c.bottom)
    }
  return found
}"""
SHOWS_ITS_END = """label => {
  const [frame, text] = [label, label.firstChild].map(each => each.getBoundingClientRect())
  return text.left < frame.left && text.right <= frame.right + 1
}"""


def downloaded(page):
    with page.expect_download() as download:
        button(page, "Download").click()
    return download.value.path().read_text()


def test_no_edge_passes_under_a_card_and_a_cards_edges_light_up(visit, host):
    dice, ids = random.Random(1), [f"w{n}" for n in range(29)] + ["constructor"]
    needed = {id: dice.sample(ids[:n], min(n, dice.choice([1, 1, 2]))) for n, id in enumerate(ids)}
    team = Team.start(host)
    works = [deliverable(id, dependencies=[needs(each)[0] for each in needed[id]]) for id in ids]
    team.hire().plan(*works)
    page = visit(team.runtime, f"team/{team.run.id}/graph")
    expect(page.locator(".graph .card")).to_have_count(30)
    expect(page.locator(".graph g")).to_have_count(sum(map(len, needed.values())))
    assert page.evaluate(POINTS_UNDER_CARDS) == 0

    page.locator(".graph .card", has=page.get_by_text("w3", exact=True)).hover()
    neighbours = [*needed["w3"], *(id for id in ids if "w3" in needed[id])]
    expect(page.locator(".graph g.lit")).to_have_count(len(neighbours))
    assert set(page.locator(".card.lit b").all_inner_texts()) == {"w3", *neighbours}


def test_a_phone_shows_names_and_the_pane_that_a_header_link_changes(visit, runtime, gate):
    folder = "src/components/settings/account/notifications/preferences"
    source = dialect(f"return agent('t', {{agentType: 'gate', label: '{folder}/Email.tsx'}})")
    runs = [runtime.start(source=source) for _ in range(2)]
    gate.wait_for(2)
    visit.page.set_viewport_size(PHONE)
    page = visit(runtime, f"overview|run/{runs[0].id}")
    assert page.locator(".runs td").first.bounding_box()["width"] > 280
    expect(page.locator(".legend li")).to_have_count(2)
    assert len(set(page.locator(".legend li").all_inner_texts())) == 2
    for label in ".slots .label", ".timeline .label":
        assert page.locator(label).first.evaluate(SHOWS_ITS_END)

    page.locator(".panes").evaluate("panes => panes.scrollTo(0, panes.scrollHeight)")
    link(page, "New team").click()
    expect(page.get_by_role("heading", name="Start a team")).to_be_in_viewport()


def test_a_search_finds_a_started_or_queued_task_by_its_id(visit, runtime, gate):
    run = runtime.start(source=fan_out(60))
    gate.wait_for(3)
    page = visit(runtime, f"run/{run.id}")
    for id, shown in ("task-2", "running"), ("task-60", "waiting"):
        page.get_by_label("Find a task").fill(id)
        expect(page.locator(".timeline li")).to_have_count(1)
        expect(page.locator(".timeline li")).to_have_attribute("data-status", shown)


def test_paging_lands_at_the_top_and_back_keeps_filters_and_drafts(visit, runtime, gate):
    source = "await parallel(Array.from({length: 110}, (_, i) => () => agent('t' + i, {label: 'file ' + i})))"
    run = runtime.start(source=dialect(f"{source}\nawait agent('last', {{agentType: 'gate'}})"))
    gate.wait_for(1)
    page = visit(runtime, f"run/{run.id}")
    page.get_by_label("Find a task").fill("file")
    expect(page.locator(".pager")).to_contain_text("110 in all")
    box(page).fill("Half a thought")
    button(page, "Next").click()
    expect(link(page, "file 50")).to_be_in_viewport()

    link(page, "file 50").click()
    expect(page.locator("h2")).to_contain_text("file 50")
    expect(box(page)).to_have_value("")
    page.go_back()
    expect(page.get_by_label("Find a task")).to_have_value("file")
    expect(page.locator(".pager")).to_contain_text("Page 2 of 3")
    expect(box(page)).to_have_value("Half a thought")

    link(page, "New team").click()
    for name, text in (typed := {"Goal": "Half a goal", "Cost limit": "1.5"}).items():
        page.get_by_label(name).press_sequentially(text)
    link(page, "Overview").click()
    expect(page.locator(".tiles")).to_be_visible()
    page.go_back()
    for name, text in typed.items():
        expect(page.get_by_label(name)).to_have_value(text)


def test_a_live_conversation_stays_where_it_is_read(visit, host, serve, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    reached, go_on = threading.Event(), threading.Event()

    def model(request):
        if request.responses == 3:
            reached.set()
            go_on.wait(PATIENCE)
        calls = [Call("search", {"pattern": f"p{request.responses}-{n}"}) for n in range(12)]
        return Reply("Done.") if request.responses == 4 else Reply(calls=calls)

    serve(model)
    runtime = host(model="openai-chat:scripted", default_agent=None)
    run = runtime.start(source=dialect("return agent('Look around.')"))
    assert reached.wait(PATIENCE)
    page = visit(runtime, f"task/{run.id}/task-1")
    first = page.locator(".conversation li").first
    text, place = first.inner_text(), first.bounding_box()["y"]
    go_on.set()
    expect(page.locator(".conversation")).to_contain_text("Done.")
    assert (first.inner_text(), first.bounding_box()["y"]) == (text, pytest.approx(place, abs=30))

    page.get_by_role("button", name="Show earlier").click()
    expect(first).to_contain_text("Look around.")
    page.get_by_role("button", name="Show later").click()
    expect(page.locator(".conversation")).to_contain_text("Done.")
    expect(first).to_be_in_viewport()


def test_a_cut_log_line_and_a_cut_answer_are_downloaded_whole(visit, host):
    answer = {"text": "é" * 150_000}
    runtime = host({"long": lambda task: json.dumps(answer)})
    body = "log('x'.repeat(5000) + 'END'); await agent('t', {agentType: 'long', schema: {type: 'object'}})"
    run = finish(runtime, dialect(body))
    page = visit(runtime, f"run/{run.run_id}/log")
    button(page, "Show all 5,003 characters").click()
    expect(page.locator(".log")).to_contain_text("xEND")

    tab(page, "Timeline").click()
    page.locator(".timeline a").click()
    page.locator(".section").get_by_role("button", name="Show all").click()
    assert json.loads(downloaded(page)) == answer


def test_the_slots_do_not_squeeze_the_run_list(visit, runtime):
    runtime.start(source=dialect("return 1")).wait()
    page = visit(runtime)
    for width in (800, 1100, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.locator(".runs").first.bounding_box()["width"] > 700, width


def test_the_diff_of_a_running_task_is_kept_current(visit, host, serve, tmp_path):
    make_repository(tmp_path, {"a.txt": "old\n"})
    replies = Queue()
    serve(lambda request: replies.get(timeout=PATIENCE))
    runtime = host(model="openai-chat:scripted", default_agent=None)
    run = runtime.start(source=dialect("return agent('p', {isolation: 'worktree'})"), permissions="write")
    page = visit(runtime, f"run/{run.id}")
    page.locator(".timeline a").click()
    tab(page, "Diff").click()
    expect(page.get_by_text("Its worktree has no unmerged change.")).to_be_visible()
    for text in "first", "second":
        replies.put(Reply(calls=[Call("write", {"path": "b.txt", "content": f"{text}\n"})]))
        expect(page.locator(".patch.added")).to_have_text([f"+{text}"])
        expect(status(page)).to_have_text("running")
    replies.put("Done.")
    expect(status(page)).to_have_text("completed")
    expect(page.locator(".patch.added")).to_have_text(["+second"])


def test_slots_and_addressees_keep_the_end_of_a_path_or_a_file_name(visit, runtime, gate):
    names = ["src/components/settings/account/Email.tsx", "test_account_notification_preferences_email.py"]
    source = dialect("return parallel(args.map(label => () => agent('t', {agentType: 'gate', label})))")
    run = runtime.start(source=source, args=names)
    gate.wait_for(2)
    page = visit(runtime, f"overview|run/{run.id}")
    expect(page.locator(".slots .label")).to_have_count(2)
    assert [each.evaluate(SHOWS_ITS_END) for each in page.locator(".slots .label").all()] == [True, True]
    expect(page.locator(".box option")).to_have_text([f"…{name[-29:]}" for name in names])


def test_a_phone_shows_every_figure_of_a_request_and_of_a_runs_cost(visit, host, serve):
    serve(lambda request: "Done.")
    runtime = host(model="anthropic:claude-sonnet-5-5", default_agent=None)
    run = finish(runtime, dialect("return agent('p')"))
    visit.page.set_viewport_size(PHONE)
    site = None
    for route, head in (
        (f"task/{run.run_id}/task-1/usage", "Cost"),
        (f"run/{run.run_id}/cost", "Estimated cost"),
    ):
        page = visit(runtime, route, site)
        site = visit.site
        expect(page.locator(f"td[data-head='{head}']")).to_be_visible()
        assert page.locator(".table").evaluate("table => table.scrollWidth <= table.clientWidth")


def test_a_stopped_run_promises_no_result_and_its_successor_says_whose_cost_it_lists(visit, runtime, gate):
    run = runtime.start(source=fan_out(1))
    gate.wait_for(1)
    page = visit(runtime, f"run/{run.id}/result")
    expect(page.locator(".empty")).to_have_text("It has no result yet.")
    run.stop()
    expect(page.locator(".empty")).to_have_text("It ended without a result.")
    visit(runtime, f"run/{runtime.resume(run.id).id}/cost", visit.site)
    link(page, "the run that it resumes").click()
    expect(status(page)).to_have_text("stopped")


def test_the_log_tells_of_a_new_host_and_only_an_answer_is_called_unchecked(visit, host, gate):
    with host() as first:
        run = first.start(source=dialect("await agent('a'); await agent('b', {agentType: 'gate'})"))
        gate.wait_for(1)
    runtime = host()
    run = runtime.resume(run.id)
    page = visit(runtime, f"run/{run.id}/log")
    expect(page.locator(".log")).to_contain_text("taken up by a new host")
    for task, words in ("task-1", "only its own word"), ("task-2", "Nothing has been checked."):
        visit(runtime, f"task/{run.id}/{task}/evidence", visit.site)
        expect(page.locator(".empty")).to_contain_text(words)


def test_a_conversation_gives_the_captions_of_its_images(visit, host, serve, tmp_path):
    (tmp_path / "a.png").write_bytes(picture((400, 400)))
    serve(lambda request: "Done." if request.responses else Call("read", {"path": "a.png"}))
    runtime = host(model="openai-chat:scripted", default_agent=None)
    run = finish(runtime, dialect("return agent('Look.', {images: ['a.png']})"))
    conversation = visit(runtime, f"task/{run.run_id}/task-1").locator(".conversation")
    for caption in "[Image a.png]", "[Image a.png: PNG, 400x400]":
        expect(conversation).to_contain_text(caption)
    assert len(conversation.inner_html()) < 10_000
