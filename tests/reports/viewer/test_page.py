"""The viewer in Chromium."""

import contextlib

import pytest
from playwright.sync_api import expect
from synthetic import (
    HOSTILE,
    VIEWER_TOKEN,
    chromium_page,
    make_tree,
    serving,
    write_evaluation,
    write_experiment,
    write_run,
    write_tokenizer,
    write_trees,
)

pytestmark = pytest.mark.slow

BEFORE, AFTER = "evaluations/step-000000", "evaluations/step-000003"
LONG = "a_name_without_a_break_" * 6

expect.set_options(timeout=20_000)


def signed_in(browser, url):
    """Open the printed address once, as a user does. Plain addresses work from then on."""
    page, _, _ = browser
    page.goto(f"{url}/?token={VIEWER_TOKEN}")
    page.goto("about:blank")
    return url


@pytest.fixture(scope="module")
def url(tmp_path_factory, browser):
    """Three steps of 20 trees. t/1 is never solved, and t/2 is solved at once in the last step."""
    run = write_run(tmp_path_factory.mktemp("viewer") / "run", steps=3)
    for step in (1, 2, 3):
        trees = [make_tree(f"t/{number}", step, repaired=number != 1) for number in range(20)]
        for tree in trees[10:]:
            tree.nodes[1].truncated = True
        trees[4].nodes[3].repeated = True
        if step == 3:
            trees[2].nodes[1].status, trees[2].nodes[1].reward = "pass", 1.0
            trees[2].nodes[1].code = "add = sum"
        trees[5].nodes[1].hidden_failure = "test_far: 7 != 8"
        trees[5].nodes[1].why_missing = "the judge was away"
        trees[19].task_id = LONG
        write_trees(run, step, trees)
    write_tokenizer(run.path, "<unk> <user> Add. <assistant> expected 3,")
    before = {"t/2": "00 00", "t/3": "1 1", "t/4": "01 00", LONG: "00 00"}
    after = {"t/2": "00 01", "t/3": "1 00", "t/4": "1 00", LONG: "1 1"}
    common = {"protocol": {"temperature": 0.6}, "text": LONG}
    write_evaluation(run.evaluation(0), before, name="before", method="Base", **common)
    write_evaluation(run.evaluation(3), after, name="after", **common)
    with serving(run) as url:
        yield signed_in(browser, url)


@pytest.fixture(scope="module")
def browser(missing):
    with chromium_page(missing) as opened:
        yield opened


@pytest.fixture
def serve(browser):
    with contextlib.ExitStack() as servers:
        yield lambda folder: signed_in(browser, servers.enter_context(serving(folder)))


@pytest.fixture
def page(browser, serve):
    """After each test, the page has had no error and has asked no other host.

    It asks for `serve` so that it closes before the servers do.
    """
    page, requests, errors = browser
    errors.clear()
    page.set_viewport_size({"width": 1280, "height": 800})
    yield page
    problems = page.inner_text("#problems")
    page.goto("about:blank")
    assert (errors, problems) == ([], "")
    assert all(request.startswith("http://127.0.0.1:") for request in requests)


def address(page):
    return page.evaluate("location.hash")


def click(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def test_the_overview_leads_from_findings_and_curves_to_answers(page, url):
    page.goto(url)
    finding = page.locator("[data-kind=truncation]")
    expect(finding).to_contain_text("30 of 240 answers")
    expect(finding).to_contain_text("max_completion_length")
    expect(page.locator("figcaption b")).to_have_text(
        ["Reward", "Evaluation, pass@1", "Repair rate"]
    )
    expect(page.locator("#evaluation-list td")).to_have_text(
        ["before", "25.0%", "37.5%", "", "after", "50.0%", "62.5%", "before"]
    )
    finding.get_by_role("link").first.click()
    expect(page.locator("#node h2")).to_contain_text("Node 1 · turn 1 · syntax error truncated")
    assert address(page) == "#3/10/1"
    for name, matches, node in [("truncated", "1–30 of 30", "1"), ("repeated", "1–3 of 3", "0.1")]:
        page.go_back()
        click(page, name)
        expect(page.locator("#range")).to_have_text(matches)
        expect(page.locator(".node:not(.unmatched) b")).to_have_text(node)
    page.go_back()
    page.select_option("[name=curve]", "tokens/trained")
    page.locator(".chosen .read-out").nth(1).click()
    expect(page.locator("[name=step]")).to_have_value("2")


def test_a_node_shows_its_figures_diff_and_exact_prompt(page, url):
    page.goto(f"{url}/#3/0")  # the older form of address
    page.locator(".node", has_text="0.0").filter(has_text="passed").click()
    expect(page.locator(".diff .removed")).to_have_text("-    return a - b")
    expect(page.locator(".diff .added")).to_have_text("+    return a + b")
    expect(page.locator(".told")).to_have_text("expected 3, got -1")
    assert page.locator("#node dd").all_inner_texts()[:4] == ["1.0000", "0.8750", "+0.5000", "no"]
    page.click(".prompt summary")
    expect(page.locator(".prompt pre")).to_have_text("<user> Add. <assistant>")
    assert address(page) == "#3/0/0.0?open=prompt"


def test_a_node_shows_what_the_model_was_not_told(page, url):
    page.goto(f"{url}/#3/5/1")
    for text in ("never shown to the model", "test_far: 7 != 8", "the judge was away"):
        expect(page.locator("#node")).to_contain_text(text)


def test_filters_page_tree_and_node_survive_reload_back_and_a_pasted_link(page, url):
    def expect_state(task, outcome, shown, tree, node):
        expect(page.locator("#range")).to_have_text(shown)
        expect(page.locator("#tree h2")).to_have_text(tree)
        expect(page.locator(".node[aria-current] b")).to_have_text(node)
        expect(page.locator("[name=task]")).to_have_value(task)
        expect(page.locator("[name=outcome]")).to_have_value(outcome)

    def reach(*state):
        expect_state(*state)
        states.append(state)

    states = []
    page.goto(f"{url}/#trees")
    reach("", "", "1–50 of 60", "t/0", "0")
    page.locator("[name=task]").press_sequentially("t/")
    reach("t/", "", "1–50 of 57", "t/0", "0")
    page.select_option("[name=outcome]", "repaired")
    reach("t/", "repaired", "1–50 of 54", "t/0", "0.0")
    page.click("#next")
    reach("t/", "repaired", "51–54 of 54", "t/0", "0.0")
    page.click(".row >> nth=1")
    reach("t/", "repaired", "51–54 of 54", "t/16", "0.0")
    page.click(".node >> nth=2")
    reach("t/", "repaired", "51–54 of 54", "t/16", "0.1")
    link = page.url
    page.reload()
    expect_state(*states[-1])
    for state in reversed(states[:-1]):
        page.go_back()
        expect_state(*state)
    page.goto("about:blank")
    page.goto(link)
    expect_state(*states[-1])


def test_a_task_shows_its_history_and_its_evaluations(page, url):
    page.goto(f"{url}/#tasks?show=never")
    expect(page.locator("#task-list a")).to_have_text(["t/1"])
    page.select_option("[name=show]", "better")
    expect(page.locator("#task-list td")).to_have_text(["t/2", "3", "0%", "50%"])
    click(page, "t/2")
    expect(page.locator("#history .bar")).to_have_text(["0%", "0%", "50%"])
    expect(page.locator("pre.code")).to_contain_text(["return a - b", "add = sum"])
    expect(page.locator("svg").first).to_have_attribute(
        "aria-label", "first answers goes from 0% to 50%; retries goes from 50% to 50%"
    )
    expect(page.locator("#evaluated .trail")).to_have_text(["✗✗", "✗✗", "✗✗", "✗✓"])
    click(page, "after")
    expect(page.locator(".side .name")).to_have_text(["before", "after"])
    expect(page.locator("#episodes h2")).to_have_text("Task t/2")


def test_evaluations_side_by_side_and_alone(page, url):
    page.goto(f"{url}/#evaluations")
    score = page.locator("#score")
    expect(score).to_contain_text("37.5% → 62.5% at Iter-2 on 4 tasks: 2 gained, 1 lost; within")
    click(page, "1 lost")
    expect(page.locator(".row")).to_have_text(["t/3100% → 50%"])
    # The episode that opens is the one that shows the loss.
    attempts = page.locator(".attempt > h3:first-child")
    expect(attempts).to_contain_text(["1 · passed", "1 · wrong answer", "2 · wrong answer"])
    page.click(".diff-b2 summary")
    page.reload()
    expect(page.locator(".diff-b2 pre")).to_have_text("It is unchanged.")
    page.locator(".side").nth(1).get_by_role("link").first.click()
    expect(attempts).to_contain_text(["1 · passed", "1 · passed"])
    page.select_option("[name=iter]", "1")
    expect(score).to_contain_text("25.0% → 50.0% at Iter-1")
    page.goto(f"{url}/#evaluations?a={BEFORE}&show=repaired")
    expect(score).to_have_text("37.5% at Iter-2 on 4 tasks")
    expect(page.locator(".row")).to_have_text(["t/450%"])
    expect(page.locator("pre.code")).to_contain_text(["return a - b", "return a + b"])


def test_an_experiment_opens_on_its_runs_and_sets_a_method_beside_base(page, serve, tmp_path):
    url = serve(write_experiment(tmp_path, seeds=1, tasks=6))
    page.goto(url)
    click(page, "runs/GRPO-seed0")
    expect(page.locator("#curves svg")).to_have_count(2)
    assert address(page) == "#?run=runs/GRPO-seed0"
    click(page, "Trees")
    expect(page.locator("#tree-list")).to_contain_text("No trees yet")
    click(page, tmp_path.name)
    page.locator("tr", has_text="MURPHY").get_by_role("link", name="Base").click()
    expect(page.locator(".side .name")).to_have_text(["Base", "MURPHY-MaRS-seed0"])
    click(page, "the task's history")
    expect(page.locator("#evaluated a")).to_have_count(3)


def test_the_keyboard_reaches_a_nodes_prompt(page, url):
    page.goto(url)
    expect(page.locator("header nav a")).to_have_count(4)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#tree h2")).to_have_text("t/0")
    for key in ["Tab"] * 6 + ["ArrowDown"]:  # two views, three filters, and the first tree
        page.keyboard.press(key)
    expect(page.locator("#tree h2")).to_have_text("t/1")
    for key in ("ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator("#node h2")).to_contain_text("Node 0.0")
    for key in ("ArrowRight", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".prompt pre")).to_contain_text("<user>")
    expect(page.locator(".prompt summary")).to_be_focused()


def test_every_view_fits_400_pixels(page, url):
    page.set_viewport_size({"width": 400, "height": 800})
    for place, last in [
        ("#", ".finding"),
        ("#3/19/0.0?open=prompt,task,reply", ".reply pre"),
        ("#tasks", "#task-list"),
        (f"#task?id={LONG}", "#evaluated"),
        (f"#evaluations?a={BEFORE}&b={AFTER}&task={LONG}", ".attempt"),
    ]:
        page.goto(f"{url}/{place}")
        expect(page.locator(last).first).to_be_visible()
        sticking_out = page.eval_on_selector_all(
            "body *",
            "all => all.filter(one => one.getBoundingClientRect().right > 400.5).map(String)",
        )
        assert (place, sticking_out) == (place, [])


def test_a_live_run_appears_and_its_text_stays_text(page, serve, tmp_path):
    run = write_run(tmp_path / "run")
    shown = HOSTILE.replace("\x1b", "\\u001b")
    url = serve(run)
    page.goto(f"{url}/#trees?task=script")
    expect(page.locator("#tree-list")).to_contain_text("No trees yet")
    write_evaluation(run.evaluation(0), {HOSTILE: "01"}, name=HOSTILE, text=HOSTILE)
    write_trees(run, 1, [make_tree(HOSTILE, 1, text=HOSTILE)])
    expect(page.locator("#tree h2")).to_have_text(shown)
    expect(page.locator("#node .feedback")).to_have_text(shown)
    click(page, "the task's history")
    expect(page.locator("#evaluated a")).to_have_text(shown)
    page.click("#evaluated a")
    expect(page.locator(".attempt .feedback")).to_have_text(shown)
    assert page.locator("main script, main img").count() == 0
    assert page.evaluate("window.hacked") is None


def test_the_token_opens_the_run_and_reaches_no_other_port(browser, url, tmp_path):
    with (
        serving(write_run(tmp_path / "other")) as other,
        browser[0].context.browser.new_context() as context,
    ):
        first, second = context.new_page(), context.new_page()
        first.goto(f"{url}/#3/0")
        expect(first.locator("#problems")).to_contain_text("Open the address that")
        assert first.inner_text("main") == ""
        second.goto(f"{url}/?token={VIEWER_TOKEN}#3/1")
        expect(second.locator("main")).to_contain_text("t/1")
        assert second.url == f"{url}/#3/1"
        expect(first.locator("main")).to_contain_text("t/0")
        with second.expect_request("**/api/folder*") as request:
            second.goto(other)
        assert VIEWER_TOKEN not in str(request.value.all_headers())


def test_the_viewer_works_in_a_browser_that_allows_no_storage(browser, url):
    with browser[0].context.browser.new_page() as page:
        page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw 1 }})")
        page.goto(f"{url}/?token={VIEWER_TOKEN}")
        page.click("nav >> text=Trees")
        page.reload()
        expect(page.locator("main")).to_contain_text("t/0")
