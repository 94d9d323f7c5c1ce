"""The LaTeX compiles, and prints what it should."""

import re
import shutil
import subprocess

import pytest

import fullcount
import report_cases as cases
from fullcount.report import macros


def defined(text):
    pairs = re.findall(r"^\\newcommand\{\\([A-Za-z]+)\}\{(.*)\}$", text, re.MULTILINE)
    assert len(dict(pairs)) == text.count("\\newcommand")
    return dict(pairs)


def compiled(folder, name):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


def test_macros_hold_the_replays_headline_figures():
    numbers = defined((cases.reported("replay") / "reports/numbers.tex").read_text())
    assert numbers["fcSupervisorTokens"] == "1{,}722{,}390"
    assert numbers["fcSupervisorWorkerTokens"] == "1{,}161{,}836"
    assert numbers["fcSupervisorTokenRatio"] == r"2.55\ensuremath{\times}"
    assert numbers["fcSupervisorDriverTokenRatio"] == r"0.83\ensuremath{\times}"
    assert (numbers["fcSoloResolvedRaw"], numbers["fcSoloResolvedValid"]) == ("7/12", "7/10")
    assert numbers["fcSupervisorPValid"] == "0.25"
    assert numbers["fcSoloCost"] == numbers["fcSupervisorCostRatio"] == "unknown"
    assert numbers["fcSupervisorCost"].startswith(r"\ensuremath{\geq}\,\$0.17")


def test_arms_whose_names_share_their_letters_get_macros_of_their_own():
    arms = ["a-1", "a_1", "aOne", "a", "a driver", "模型", "%"]
    result = fullcount.from_runs({"arm": arms, "instance": ["x"] * 7, "tokens": range(101, 108)})
    numbers = defined(macros.numbers(result))
    stems = [name.removesuffix("Name") for name in numbers if name.endswith("Name")]
    assert sorted(numbers[f"{stem}Tokens"] for stem in stems) == [str(count) for count in range(101, 108)]


@cases.needs_latex
@pytest.mark.parametrize("case", ["replay", "hostile", "crowded"])
def test_the_sample_paper_compiles_and_fits_its_pages(case, tmp_path):
    log = compiled(shutil.copytree(cases.reported(case) / "reports", tmp_path / "paper"), "paper")
    assert "Overfull" not in log and "Float too large" not in log


@cases.needs_latex
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")
def test_hostile_names_print_as_written_with_only_the_two_packages(tmp_path):
    folder = shutil.copytree(cases.reported("hostile") / "reports", tmp_path / "paper")
    every_macro = " ".join(f"\\{name}{{}}" for name in defined((folder / "numbers.tex").read_text()))
    tables = "".join(f"\\input{{tables/{path.name}}}" for path in sorted(folder.glob("tables/*.tex")))
    (folder / "mine.tex").write_text(
        "\\documentclass{article}\\usepackage{booktabs,graphicx}\\input{numbers}"
        f"\\begin{{document}}\\input{{methods}} {every_macro} {tables}\\end{{document}}"
    )
    compiled(folder, "mine")
    printed = subprocess.run(["pdftotext", "mine.pdf", "-"], cwd=folder, capture_output=True, text=True).stdout
    for name in ("<script>alert(1)</script>", "b & 50%", "$x$", "=1+1", "[a]{b}\\c", "[U+6A21]"):
        assert name in printed
