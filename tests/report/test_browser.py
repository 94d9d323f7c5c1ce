"""The page in real headless browsers."""

import json
import shutil
import subprocess

import pytest

import fullcount
import report_cases as cases
from browsers import HEIGHT, Chromium, Firefox
from fullcount.report import trees
from support import write

DESKTOP, PHONE = 1280, 360
HELPERS = """
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const having = (selector, text) => all(selector).find((element) => element.textContent.includes(text));
const box = (element) => element.getBoundingClientRect();
const pause = () => new Promise((done) => setTimeout(done, 20));
const until = async (test) => { for (let n = 0; !test(); await pause()) if (n++ > 1500) throw Error(test); };
const INSTANCES = '[data-name="by_instance"]';
"""


@pytest.fixture(scope="module", params=[Chromium, Firefox])
def browser(request, tmp_path_factory):
    if not request.param.program:
        pytest.skip(f"{request.param.__name__} is not installed")
    with request.param.started(tmp_path_factory.mktemp("browser")) as started:
        yield started


class Page:
    def __init__(self, browser):
        self.browser = browser

    def do(self, statements):
        return self.browser.evaluate(f"(async () => {{ {HELPERS} {statements} }})()")

    def get(self, expression):
        return self.do(f"return {expression}")

    def column(self, heading):
        position = self.get("texts(`${INSTANCES} > .scroll > table > thead th`)").index(heading) + 1
        return self.get(f"texts('tr.opens > td:nth-child({position})')")

    def press(self, button):
        self.do(f"having(`${{INSTANCES}} button`, {json.dumps(button)}).click()")

    def filter(self, text):
        self.do(f"const input = one(`${{INSTANCES}} input`); input.value = {json.dumps(text)};"
                "input.dispatchEvent(new Event('input'))")  # fmt: skip

    def toggle(self, text=""):
        self.do(f"const before = all('.run').length; having('tr.opens', {json.dumps(text)}).click();"
                "await until(() => all('.run').length !== before)")  # fmt: skip


@pytest.fixture
def visit(browser):
    """Opens a report, and fails the test on any console message, error or dialog."""

    def opened(out, width=DESKTOP, name="report.html"):
        browser.open(f"{(out / 'reports').as_uri()}/{name}", width)
        page = Page(browser)
        page.do("await until(() => document.body.ariaBusy === 'false')")
        return page

    browser.complaints.clear()
    yield opened
    assert not browser.complaints


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
@pytest.mark.parametrize("case", cases.CASES)
def test_the_page_fits_its_window_and_opens_with_the_decision(visit, case, width):
    out = cases.reported(case)
    page = visit(out, width)
    assert page.get("box(one('#answer li')).bottom") < HEIGHT / 2
    if width == DESKTOP:
        assert page.get("box(one('#answer img')).bottom") < HEIGHT
        assert page.get("box(one('#answer ul ~ ul')).top") < HEIGHT
        assert not page.get("all('.scroll').filter((s) => s.scrollWidth > Math.max(s.clientWidth, Math.ceil("
                            "box(s.firstElementChild).width))).length")  # fmt: skip
    page.toggle()
    page.do("all('details').forEach((details) => (details.open = true))")
    assert page.get("document.documentElement.scrollWidth") <= width
    assert page.get("all('img').filter((image) => image.naturalWidth).length") == len(list(out.rglob("*.svg"))) > 0
    assert page.get("all('nav a').every((link) => one(link.hash) && box(link).right <= innerWidth)")


def test_sorting_is_numeric_and_puts_unknown_last_both_ways(visit):
    page = visit(cases.reported("replay"))
    page.press("Show more")
    page.press("Wall time")
    seconds = [float(text.replace(",", "").removesuffix(" s")) for text in page.column("Wall time")]
    assert seconds == sorted(seconds) and len(seconds) == 24
    for first in ("$0.00", "at least"):
        page.press("Dollars")
        assert page.column("Dollars")[0].startswith(first) and page.column("Dollars")[-1] == "unknown"


def test_a_row_opens_into_its_own_runs_tree_after_sorting_and_closes(visit):
    page = visit(cases.reported("replay"))
    page.press("Show more")
    page.press("Tokens")
    page.toggle("302,399")
    assert page.get("texts('.run h3')") == ["supervisor/astropy__astropy-13033/1"]
    driver, worker = page.get("texts('.run tbody tr')")
    assert "122,399" in driver and "180,000" in worker
    page.toggle("302,399")
    assert not page.get("texts('.run')")


def test_children_are_nested_under_their_parents(visit):
    out = cases.reported("session")
    page = visit(out)
    page.toggle()
    agents = fullcount.load(out).agents
    assert page.get("all('.run .track').length") == agents.height
    assert page.get("all('.run .child').length") == agents["parent_id"].count() > 0


def test_a_figure_an_estimate_a_bound_and_unknown_all_look_different(visit):
    page = visit(cases.reported("partial"))
    look = "['fontStyle', 'backgroundColor', 'borderLeftStyle'].map((name) => getComputedStyle(one(cell))[name]).join()"
    cells = ["td.n", "td .estimate", "td .bound", ".unknown"]
    assert len(set(page.get(f"{json.dumps(cells)}.map((cell) => {look})"))) == 4


def test_hostile_names_stay_text(visit):
    page = visit(cases.reported("hostile"))
    page.press("Show more")
    assert set(page.column("Arm")) == set(page.column("Instance")) == set(cases.HOSTILE)
    page.toggle("<script>")
    assert "<script>alert(1)" in page.get("texts('.run h3')")[0]
    assert page.get("all('script').length") == 2
    page.filter("[a]{b}\\c^")
    assert len(page.column("Arm")) == 11


def test_a_long_table_lays_out_one_page_but_sorts_and_filters_all_rows(visit, tmp_path):
    count = 2_000
    runs = {"arm": ["a"] * count, "instance": cases.tasks(count), "wall_s": range(1000, 1000 + count)}
    fullcount.from_runs(runs).write(tmp_path)
    page = visit(tmp_path)
    assert len(page.column("Instance")) == 12
    page.press("Wall time")
    page.press("Wall time")
    assert page.column("Instance")[0] == "task-1999"
    page.press("Show more")
    assert len(page.column("Instance")) == 212
    page.filter("TASK-0777")
    assert page.column("Wall time") == ["1,777 s"]


@pytest.mark.parametrize("case", ["replay", "crowded"])
def test_filtering_for_resolved_finds_no_unresolved_row(visit, case):
    out = cases.reported(case)
    page, wins = visit(out), fullcount.load(out).by_instance["resolved"] > 0
    for word, count in (("resolved", wins.sum()), ("unresolved", (~wins).sum())):
        page.filter(word)
        assert page.get("one(`${INSTANCES} .count span`).textContent").endswith(f"of {count} matching rows")


@pytest.mark.parametrize("case", ["partial", "hostile"])
def test_each_incomplete_run_leads_to_its_tree(visit, case):
    page = visit(cases.reported(case))
    page.filter("no such row")
    runs = page.get("texts('[data-name=incomplete] a')")
    assert runs
    for index, run in enumerate(runs):
        page.do(f"all('[data-name=incomplete] a')[{index}].click();"
                f"await until(() => one('.run:focus h3')?.textContent === {json.dumps(run)})")  # fmt: skip
        assert page.get("box(one('nav')).bottom <= box(one('.run:focus')).top")
        assert page.get("box(one('.run:focus')).top") < HEIGHT
        assert "Missing, worker" in page.get("one('.run:focus').textContent")


def test_a_caveat_stands_on_its_row_and_in_its_tree(visit):
    page = visit(cases.reported("replay"), name="report.html#run=supervisor%2Fsphinx-doc__sphinx-9658%2F1")
    assert "0 for 514 s" in page.get("one('.run').textContent")
    assert "0 for 514 s" in page.get("one('.runs').previousElementSibling.textContent")


def test_a_scrolled_table_keeps_its_row_names_on_a_phone(visit):
    page = visit(cases.reported("crowded"), PHONE)
    for table in ("#answer", "#instances"):
        page.do(f"one('{table} .scroll').scrollLeft = 10_000")
        assert page.get(f"one('{table} .scroll').scrollLeft") > 0
        name = page.get(f"box(one('{table} td')).toJSON()")
        assert 0 <= name["left"] < name["right"] < 0.6 * PHONE
    assert "supervisor-with" in page.get("one('#instances td').dataset.second")


def test_the_bar_never_covers_the_focused_row(visit, browser):
    page = visit(cases.reported("crowded"))
    page.press("Show more")
    page.do("all('tr.opens button')[40].focus(); document.activeElement.scrollIntoView()")
    for _ in range(20):
        browser.tab_back()
        page.do("await until(() => box(one('nav')).bottom <= box(document.activeElement).top)")
    assert page.get("document.activeElement === all('tr.opens button')[20]")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")
def test_printing_shows_folded_text_and_every_row_and_then_folds_them_again(visit, browser):
    page = visit(cases.reported("replay"))
    printed = subprocess.run(["pdftotext", "-", "-"], input=browser.pdf(), capture_output=True, check=True).stdout
    last = fullcount.load(cases.reported("replay")).by_instance["tokens"][-1]
    assert printed.count(f"{last:,}".encode()) and b"SHA-256" in printed and b"Tango" in printed
    page.do("await until(() => all('tr.opens').length === 12 && !one('details[open]'))")


def test_a_run_past_the_pages_room_says_so_and_later_runs_keep_their_own_agents(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(trees, "MOST_IN_A_RUN", 2)
    monkeypatch.setattr(trees, "MOST_AGENTS", 7)
    result = fullcount.run(cases.study(tmp_path / "study", ["solo", "team"], cases.tasks(3)), out=tmp_path)
    page = visit(tmp_path)
    page.do("all('tr.opens').forEach((row) => row.click()); await until(() => all('.run').length === 6)")
    assert page.get("all('.run').map((run) => run.querySelectorAll(':scope tbody tr').length)") == [1, 2, 1, 2, 1, 0]
    panels = page.get("texts('.run')")
    assert ["no room" in panel for panel in panels] == [False, True] * 3
    assert panels[4].count(f"{result.runs.filter(arm='solo', instance='task-0002')['tokens'].item():,}") == 2


def test_a_batchs_index_leads_to_each_study_and_back(visit, tmp_path):
    for name in ("a b", "a#b"):
        write(tmp_path / "batch" / name / "study.toml", '[[outcomes]]\npath = "outcomes.csv"\n')
        write(tmp_path / "batch" / name / "outcomes.csv", "arm,instance,wall_s\na,x,1\n")
    fullcount.run(tmp_path / "batch", out=tmp_path)
    index = visit(tmp_path, PHONE)
    assert index.get("document.documentElement.scrollWidth") <= PHONE
    links = dict(index.get("all('td a').map((link) => [link.textContent, link.getAttribute('href')])"))
    for name in ("a b", "a#b"):
        page = visit(tmp_path, name=links[name])
        assert page.get("texts('h1')") == [name]
        assert page.get("having('a', 'all studies').href") == (tmp_path / "reports/report.html").as_uri()
