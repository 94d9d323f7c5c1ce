"""The page in real headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import fullcount
import report_cases as cases
from fullcount.report import trees

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
DESKTOP, PHONE = 1280, 360
INSTANCES = '[data-name="by_instance"]'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens a report, and fails the test on any console message, error, dialog or request for another file."""
    complaints, context = [], browser.new_context(offline=True)

    def opened(out, width=DESKTOP):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda found: complaints.append(str(found)))
        page.on(
            "request",
            lambda sent: sent.is_navigation_request() or sent.url.startswith("data:") or complaints.append(sent.url),
        )
        page.goto((out / "reports/report.html").as_uri())
        page.wait_for_selector("[aria-busy=false]")
        return page

    yield opened
    context.close()
    assert not complaints


def column(page, heading):
    position = page.locator(f"{INSTANCES} > .scroll > table > thead th").all_inner_texts().index(heading) + 1
    return page.locator(f"{INSTANCES} tr.opens > td:nth-child({position})").all_inner_texts()


def sort_by(page, heading):
    page.locator(INSTANCES).get_by_role("button", name=heading).first.click()


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
@pytest.mark.parametrize("case", cases.CASES)
def test_the_page_fits_its_window_and_shows_its_figures(visit, case, width):
    out = cases.reported(case)
    page = visit(out, width)
    page.locator("tr.opens button").first.click()
    page.wait_for_selector(".run")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    drawn = page.evaluate("[...document.images].filter(image => image.naturalWidth).length")
    assert drawn == len(list(out.glob("reports/figures/*.svg"))) > 0
    assert page.evaluate("[...document.querySelectorAll('nav a')].every(link => document.querySelector(link.hash))")
    assert page.locator("#answer").bounding_box()["y"] < 400


def test_sorting_is_numeric_and_puts_unknown_last_both_ways(visit):
    page = visit(cases.reported("replay"))
    sort_by(page, "Wall time")
    seconds = [float(text.replace(",", "").removesuffix(" s")) for text in column(page, "Wall time")]
    assert seconds == sorted(seconds) and len(seconds) == 24
    for first in ("$0.00", "unknown, at least"):
        sort_by(page, "Dollars")
        assert column(page, "Dollars")[0].startswith(first) and column(page, "Dollars")[-1] == "unknown"


def test_a_row_opens_into_its_own_runs_tree_after_sorting_and_closes(visit):
    page = visit(cases.reported("replay"))
    sort_by(page, "Tokens")
    row = page.locator("tr.opens", has_text="302,399").get_by_role("button")
    row.press("Enter")
    assert page.locator(".run h3").inner_text() == "supervisor/astropy__astropy-13033/1"
    driver, worker = page.locator(".run tbody tr").all_inner_texts()
    assert "122,399" in driver and "180,000" in worker
    row.press("Enter")
    page.wait_for_selector(".run", state="detached")


def test_children_are_nested_under_their_parents(visit):
    out = cases.reported("session")
    page = visit(out)
    page.locator("tr.opens").first.click()
    page.wait_for_selector(".run")
    agents = fullcount.load(out).agents
    assert page.locator(".run .track").count() == agents.height
    assert page.locator(".run .child").count() == agents["parent_id"].count() > 0


def test_unknown_a_bound_and_a_figure_all_look_different(visit):
    page = visit(cases.reported("replay"))
    look = "e => ['fontStyle', 'backgroundColor', 'borderLeftStyle'].map(p => getComputedStyle(e)[p]).join()"
    shown = [page.locator(INSTANCES).get_by_text(text).first for text in ("unknown, at least", "$0.00")]
    shown.append(page.locator(INSTANCES).get_by_text("unknown", exact=True).first)
    assert len({cell.evaluate(look) for cell in shown}) == 3


def test_hostile_names_stay_text(visit):
    page = visit(cases.reported("hostile"))
    page.locator(INSTANCES).get_by_role("button", name="Show more").click()
    assert set(column(page, "Arm")) == set(column(page, "Instance")) == set(cases.HOSTILE)
    page.locator("tr.opens", has_text="<script>").first.click()
    assert "<script>alert(1)" in page.locator(".run h3").first.inner_text()
    assert page.locator("script").count() == 2


def test_a_long_table_lays_out_one_page_but_sorts_and_filters_all_rows(visit, tmp_path):
    count = 2_000
    runs = {"arm": ["a"] * count, "instance": cases.tasks(count), "wall_s": range(1000, 1000 + count)}
    fullcount.from_runs(runs).write(tmp_path)
    page = visit(tmp_path)
    assert len(column(page, "Instance")) == 24
    sort_by(page, "Wall time")
    sort_by(page, "Wall time")
    assert column(page, "Instance")[0] == "task-1999"
    page.locator(INSTANCES).get_by_role("button", name="Show more").click()
    assert len(column(page, "Instance")) == 224
    page.locator(f"{INSTANCES} input").fill("TASK-0777")
    assert column(page, "Wall time") == ["1,777 s"]


def test_a_run_past_the_pages_room_says_so_and_later_runs_keep_their_own_agents(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(trees, "MOST_IN_A_RUN", 2)
    monkeypatch.setattr(trees, "MOST_AGENTS", 7)
    result = fullcount.run(cases.study(tmp_path / "study", ["solo", "team"], cases.tasks(3)), out=tmp_path)
    page = visit(tmp_path)
    for row in page.locator("tr.opens").all():
        row.click()
    page.locator(".run").nth(5).wait_for()
    panels = page.locator(".run").all()
    assert [panel.locator("tbody tr").count() for panel in panels] == [1, 2, 1, 2, 1, 0]
    assert ["no room" in panel.inner_text() for panel in panels] == [False, True] * 3
    tokens = result.runs.filter(arm="solo", instance="task-0002")["tokens"].item()
    assert f"{tokens:,}" in panels[4].locator("tbody tr").inner_text()


def test_a_batchs_index_leads_to_each_study_and_back(visit, tmp_path):
    for name in ("a b", "a#b"):
        cases.study(tmp_path / "batch" / name, ["solo"], ["x"])
    fullcount.run(tmp_path / "batch", out=tmp_path)
    page = visit(tmp_path, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    for name in ("a b", "a#b"):
        page.get_by_role("link", name=name).last.click()
        assert page.locator("h1").inner_text() == name
        page.get_by_role("link", name="all studies").click()
