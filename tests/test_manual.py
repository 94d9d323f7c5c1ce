"""The manual's links lead somewhere, its study files load, and its examples print what it shows."""

import doctest
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import polars as pl
import pytest

import fullcount
from fullcount.study import load_study_file
from support import CAPTURES, EXAMPLE, FULLCOUNT, PUBLIC, ROOT, cli, needs_public, write

pytestmark = pytest.mark.xdist_group("manual")

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *sorted(DOCS.rglob("*.md"))]
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
TUTORIAL_ARMS = ("agent-browser", "agent-browser-axi", "chrome-devtools-mcp")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them from headings."""
    return {
        re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in re.findall(r"^#+ (.*)", prose(page), re.M)
    }


def assert_sessions_hold(page):
    """Run each `$ fullcount` line of a page here, in order. In the output, `...` stands for anything."""
    steps = [step for block in blocks(page, "console") for step in re.split(r"^\$ fullcount ", block, flags=re.M)[1:]]
    assert steps
    for step in steps:
        command, shown = step.split("\n", 1)
        printed = subprocess.run(
            [FULLCOUNT, *shlex.split(command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        ).stdout
        assert doctest.OutputChecker().check_output(f"\n{shown}", f"\n{printed}\n", LOOSELY), f"{command}\n{printed}"


@pytest.fixture(autouse=True)
def terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


@pytest.fixture(scope="module")
def axi(tmp_path_factory):
    folder = tmp_path_factory.mktemp("axi")
    for name, into in (("axi-browser", folder), ("axi-github", folder / "github")):
        with tarfile.open(PUBLIC / f"{name}.tar.xz") as archive:
            archive.extractall(into, filter="data")
    for arm in TUTORIAL_ARMS:
        shutil.move(folder / "axi-browser" / arm, folder / "browser" / arm)
    write(folder / "browser/study.toml", blocks(DOCS / "tutorial.md", "toml")[0])
    return folder


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_study_files_load(tmp_path):
    claims = DOCS / "checking.md"
    shown = [(page, block) for page in PAGES if page != claims for block in blocks(page, "toml")]
    assert shown
    for page, block in shown:
        load_study_file(str(write(tmp_path / "study.toml", block)), page.name)
    assert fullcount.check(
        fullcount.analyse(EXAMPLE), claims=write(tmp_path / "claims.toml", blocks(claims, "toml")[0])
    )


@needs_public
def test_python_examples_give_what_is_shown(axi):
    inputs = {
        "replay": EXAMPLE,
        "timed_out": CAPTURES / "claude-code/timeout-504/logs",
        "browser": axi / "browser",
        "github": axi / "github",
    }
    names = {"pl": pl} | {name: fullcount.analyse(path) for name, path in inputs.items()}
    runner = doctest.DocTestRunner()
    for page in PAGES:
        examples = "\n".join(block for block in blocks(page, "python") if block.startswith(">>>"))
        runner.run(doctest.DocTestParser().get_doctest(examples, names, page.name, None, 0))
    assert runner.tries
    assert not runner.failures


@needs_public
def test_the_tutorial_leads_from_logs_to_a_paper(axi):
    shutil.copytree(axi / "browser", "browser", ignore=shutil.ignore_patterns("study.toml"))
    assert_sessions_hold(DOCS / "tutorial.md")
    assert blocks(DOCS / "tutorial.md", "toml")[0] in Path("browser/study.toml").read_text()
    if shutil.which("pdflatex") and shutil.which("pdftotext"):
        write(Path("main.tex"), blocks(DOCS / "tutorial.md", "latex")[0])
        subprocess.run(["pdflatex", "-halt-on-error", "main"], capture_output=True, check=True)
        paper = subprocess.run(["pdftotext", "main.pdf", "-"], capture_output=True, text=True, check=True).stdout
        assert re.search(r"^> (It resolved .*)", prose(DOCS / "tutorial.md"), re.M)[1] in paper


@needs_public
def test_explain_check_and_diff_print_what_is_shown(axi):
    Path("tests").symlink_to(ROOT / "tests")
    assert cli("run", EXAMPLE, "--no-report").returncode == 0
    for week, arm in (("last-week", TUTORIAL_ARMS[0]), ("this-week", TUTORIAL_ARMS[2])):
        shutil.copytree(axi / "browser" / arm, f"logs/{week}/agent")
        shutil.copy(axi / "browser/study.toml", f"logs/{week}")
        fullcount.run(f"logs/{week}", out=week, report=False)
    assert_sessions_hold(DOCS / "checking.md")
