"""Figures: the right marks, at one column's width, with no text cut off or on top of other text."""

import itertools
import os
from xml.etree import ElementTree

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

import fullcount
import report_cases as cases
from fullcount.report.figures import canvas, draw, prepare
from fullcount.report.figures.process import DrawingProcess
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


@pytest.mark.parametrize("case", cases.CASES)
def test_text_is_legible_inside_the_column_and_clear_of_other_text(case):
    for shown in prepare.figures(fullcount.load(cases.reported(case))):
        figure = draw.draw(shown.chart)
        figure.set_dpi(288)
        assert figure.get_figwidth() <= 3.4
        with draw.styled(shown.chart):
            renderer = FigureCanvasAgg(figure).get_renderer()
            figure.draw_without_rendering()
            written = [*figure.texts, *(text for legend in figure.legends for text in legend.get_texts())]
            written += [
                axis.label for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if axis.label.get_text()
            ]
            boxes = [(text, text.get_window_extent(renderer).padded(-3)) for text in written]
        for text, box in boxes:
            assert text.get_fontsize() >= 5.5
            assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), (shown.name, text)
        for (one, box), (other, beside) in itertools.combinations(boxes, 2):
            assert not box.overlaps(beside), (shown.name, one, other)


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
