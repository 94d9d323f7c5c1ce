"""Figures: the right marks, at one column's width, with no text cut off or on top of other text."""

import itertools
import os
import random
from xml.etree import ElementTree

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

import fullcount
import report_cases as cases
from fullcount import summary
from fullcount.report.figures import canvas, charts, draw, prepare
from fullcount.report.figures.process import DrawingProcess
from fullcount.summary.document import Table
from fullcount.summary.names import short_names
from support import CAPTURES, EXAMPLE, write


@pytest.fixture(scope="module")
def replay():
    return fullcount.analyse(EXAMPLE)


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def test_bars_are_the_roles_and_the_driver_ratio_stands_beside_the_full_one(replay):
    figure = replay.plot_tokens()
    assert isinstance(figure, Figure)
    assert [bar.get_width() for bar in figure.axes[0].patches] == [675_412, 560_554, 1_161_836]
    assert {"2.55x", "0.83x", "1,722,390", "Tokens (io basis)"} <= set(texts(figure))


def test_cost_is_in_tokens_while_dollars_are_incomplete_and_has_intervals(replay):
    shown = prepare.cost(replay)
    solo = shown.chart.points[0]
    assert (shown.chart.unit, solo.spend.value) == ("tokens", pytest.approx(675_412 / 12))
    assert (solo.quality, *solo.interval) == pytest.approx((7 / 12, 0.3195, 0.8067), abs=1e-4)
    in_dollars = prepare.cost(replay, "cost_usd")
    assert [(point.name, point.spend.state) for point in in_dollars.chart.points] == [("supervisor", "bound")]
    assert "for want of a figure: solo" in in_dollars.caption


def test_the_grid_shows_the_discordant_and_the_excluded(replay):
    pairs = list(zip(*prepare.outcomes(replay).chart.columns, strict=True))
    assert sum(solo.share > supervisor.share for solo, supervisor in pairs) == 3
    assert [solo.excluded for solo, _ in pairs] == [False] * 10 + [True] * 2


def test_an_instance_that_a_log_scale_cannot_place_keeps_its_row(replay):
    assert {*replay.runs["instance"], "0x", "2.55x"} <= set(texts(replay.plot_ratios()))


def test_a_lower_bound_is_never_drawn_as_a_total():
    result = fullcount.load(cases.reported("partial"))
    assert f"≥ {result.arms['tokens_known'][1]:,}" in texts(result.plot_tokens())
    strip = prepare.ratios(result).chart.strips[0]
    incomplete = result.runs.filter(confidence="partial")["instance"]
    assert {dot.instance for dot in strip.dots if dot.sign == "≥"} == set(incomplete) != set()
    assert strip.estimated and strip.text.startswith("≈")


def test_the_timeline_has_each_agent_at_its_time():
    result = fullcount.analyse(CAPTURES / "opencode/subagents/logs")
    widths = sorted(bar.get_width() for bar in result.plot_timeline().axes[0].patches)
    lengths = (result.agents["end"] - result.agents["start"]).dt.total_milliseconds().sort() / 1000
    assert widths == pytest.approx(list(lengths), abs=0.1)


def test_a_plot_with_nothing_to_show_says_why(replay, tmp_path):
    with pytest.raises(fullcount.InputError, match="no run has several agents with timestamps"):
        replay.plot_timeline()
    with pytest.raises(fullcount.InputError, match="no metric 'wall'; did you mean `wall_s`"):
        replay.plot_ratios("wall")
    verdicts = fullcount.analyse(write(tmp_path / "v.csv", "arm,instance,resolved\na,x,true\nb,x,false\n"))
    assert [shown.name for shown in prepare.figures(verdicts)] == ["outcomes"]


def test_an_estimate_is_never_drawn_as_a_count():
    runs = {"arm": list("aabbcc"), "instance": list("xy") * 3, "resolved": [True, False] * 3}
    result = fullcount.from_runs(runs | {"cost_usd": [1, 3, 2, 6, 4, 8]})  # a source's own dollars are estimates
    assert [shown.name for shown in prepare.figures(result)] == ["ranking", "cost", "budgets", "outcomes", "ratios"]
    assert {"≈ $2", "≈ $4", "≈ $6"} <= set(texts(result.plot_ranking()))
    assert {line.get_markerfacecolor() for line in result.plot_cost().axes[0].lines if line.get_marker() == "o"} == {
        "white"
    }
    assert not [line for line in result.plot_budgets().axes[0].lines if line.get_linestyle() == "-"]
    assert {dot.sign for strip in prepare.ratios(result, "cost_usd").chart.strips for dot in strip.dots} == {"≈"}


def test_the_estimated_tokens_of_a_killed_run_extend_its_bar():
    result = fullcount.analyse(cases.KILLED)
    known, estimate = result.arms["tokens_known", "tokens_estimate"].row(0)
    *counted, guessed = result.plot_tokens().axes[0].patches
    assert sum(bar.get_width() for bar in counted) == known and not counted[0].get_hatch()
    assert guessed.get_width() == estimate - known > 0 and guessed.get_hatch()


def test_a_short_bound_is_rounded_down():
    assert [charts.Amount(1999, state).text("tokens") for state in ("figure", "bound")] == ["2k", "≥ 1.99k"]


def test_the_ranking_is_in_the_order_of_the_openings_table():
    result = fullcount.load(cases.reported("crowded"))
    table = next(block for block in summary.describe(result).sections[0].blocks if isinstance(block, Table))
    rows = prepare.figures(result)[0].chart.rows
    assert [row.arm for row in rows] == list(short_names(row[0].text for row in table.rows).values())
    totals = dict(result.arms["arm", "tokens"].iter_rows())
    assert [row.spend.value * 30 for row in rows] == pytest.approx([totals[row[0].text] for row in table.rows])


def test_the_parts_of_a_difference_add_up_to_the_whole(replay):
    (row,) = prepare.differences(replay).chart.rows
    assert row.parts == pytest.approx({"worker": 1_161_836 / 12, "driver": (560_554 - 675_412) / 12})
    assert row.total.value == pytest.approx((1_722_390 - 675_412) / 12)
    with pytest.raises(fullcount.InputError, match="no split 'roles'"):
        replay.plot_differences(by="roles")


@pytest.fixture(scope="module")
def cheap_and_dear():
    """At 10 tokens `cheap` resolves two instances of four, and at 100 `dear` resolves three."""
    resolved = [True, True, False, False, True, True, True, False]
    runs = {"arm": ["cheap"] * 4 + ["dear"] * 4, "instance": list("wxyz") * 2, "tokens": [10] * 4 + [100] * 4}
    return fullcount.from_runs(runs | {"resolved": resolved})


def test_budget_curves_have_intervals_and_their_crossing(cheap_and_dear):
    (panel,) = prepare.budgets(cheap_and_dear).chart.panels
    assert panel.crossing == 100
    at_50 = panel.arm.budgets.index(50)
    assert (panel.baseline.rates[at_50], panel.arm.rates[at_50], panel.arm.rates[-1]) == (0.5, 0, 0.75)
    assert panel.arm.low[-1] < 0.75 < panel.arm.high[-1]
    assert "last crossing" in texts(cheap_and_dear.plot_budgets())


def test_the_cost_figure_has_the_frontier_and_the_plans(cheap_and_dear):
    shown = prepare.cost(cheap_and_dear)
    assert shown.chart.frontier == [(10, 0.5), (100, 0.75)]
    assert ("cheap → dear", 60, 0.75) in [(plan.name, plan.spend.value, plan.quality) for plan in shown.chart.handovers]
    assert "failure can be checked" in shown.caption


def assert_legible(chart):
    figure = draw.draw(chart)
    figure.set_dpi(288)
    assert figure.get_figwidth() <= 3.4
    with draw.styled(chart):
        renderer = FigureCanvasAgg(figure).get_renderer()
        figure.draw_without_rendering()
        written = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
        for axis in (axis for axes in figure.axes if axes.axison for axis in (axes.xaxis, axes.yaxis)):
            low, high = sorted(axis.get_view_interval())
            written += [axis.label, *(tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high)]
        boxes = [(text, text.get_window_extent(renderer).padded(-3)) for text in written if text.get_text()]
    for text, box in boxes:
        assert text.get_fontsize() >= 5.5
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), (type(chart), text)
    for (one, box), (other, beside) in itertools.combinations(boxes, 2):
        assert not box.overlaps(beside), (type(chart), one, other)
    return figure


@pytest.mark.parametrize("case", cases.CASES)
def test_text_is_legible_inside_the_column_and_clear_of_other_text(case):
    for shown in prepare.figures(fullcount.load(cases.reported(case))):
        assert_legible(shown.chart)


@pytest.mark.parametrize("seed", range(6))
def test_every_arm_keeps_a_label_of_its_own_however_close_the_points(seed):
    chance = random.Random(seed)
    count, spread = chance.choice([5, 8, 20, 24]), chance.choice([0, 0.01, 0.1])
    points = [
        charts.Point(f"arm-{number}", charts.Amount(chance.gauss(1, spread), "figure"), 1 - spread * chance.random())
        for number in range(count)
    ]
    figure = assert_legible(charts.Cost(points, [], [], [], "Dollars", "Rate", "usd", is_rate=True))
    written = texts(figure)
    assert {point.name for point in points} <= set(written)
    assert "1" not in written or all(written.count(str(number + 1)) == 2 for number in range(count))


def test_names_stay_text_in_svg_and_pdf_fonts_are_not_type_3():
    figures = cases.reported("hostile") / "reports/figures"
    for name in ("tokens", "cost", "outcomes"):
        drawing = ElementTree.parse(figures / f"{name}.svg")
        assert set(cases.HOSTILE) <= {text.text for text in drawing.iterfind(".//{*}text")}
        assert drawing.find(".//{*}script") is None
        pdf = (figures / f"{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_the_drawing_process_removes_its_scratch_folder_if_the_run_dies():
    with DrawingProcess() as drawing:
        drawing.process.communicate(b"")
        assert (drawing.process.returncode, os.path.exists(drawing.scratch.name)) == (0, False)


def test_shortened_names_stay_distinct():
    for names in (cases.LONG_NAMES, [f"{'a' * 80}{middle}{'z' * 80}" for middle in "123"]):
        shown = canvas.fit(names, 100)
        assert len(set(shown)) == len(names)
        assert max(map(canvas.width_of, shown)) <= 100
