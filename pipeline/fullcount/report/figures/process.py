"""Figure files, drawn in a process of their own.

On import matplotlib reads the user's settings and writes a font cache to their home. Here it gets a scratch folder
instead, so a report is the same for everyone, writes only to its own folder, and leaves a notebook's plots alone.
"""

import gc
import io
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any, Self

from fullcount.report.figures.charts import Chart

# Text stays text in SVG, and PDF gets TrueType fonts, since publishers refuse Type 3.
SAVING: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "fullcount", "pdf.fonttype": 42}
UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None, "Creator": None, "Producer": None}}
# A PDF's glyphs are placed already, and to cut these tables of its font down to them takes half of its time.
LAYOUT_TABLES = ("GDEF", "GPOS", "GSUB", "MATH", "kern")
OWN_FONTS_ONLY = "MPL_IGNORE_SYSTEM_FONTS"
MOST_WORKERS = 5


class DrawingProcess:
    """Matplotlib loads from the moment that this is made, and draws between `start` and `finish`."""

    def __init__(self) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="fullcount-")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("MPL", "MATPLOTLIB"))}
        environment |= {"MPLCONFIGDIR": self.scratch.name, "XDG_CACHE_HOME": self.scratch.name, OWN_FONTS_ONLY: "1"}
        environment |= {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        pipe, command = subprocess.PIPE, [sys.executable, "-m", __name__]
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=self.scratch.name, env=environment
        )
        self.waiter = ThreadPoolExecutor(1)
        self.reply: Future[tuple[bytes, bytes]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self.scratch, self.process, self.waiter:
            self.process.kill()

    def start(self, charts: dict[str, Chart]) -> None:
        if charts:
            self.reply = self.waiter.submit(self.process.communicate, pickle.dumps(charts))

    def finish(self) -> dict[str, bytes]:
        """`name.svg` and `name.pdf` for each chart."""
        if self.reply is None:
            return {}
        drawn, complaint = self.reply.result()
        if self.process.returncode:
            raise RuntimeError(f"the figures could not be drawn:\n{complaint.decode(errors='replace')}")
        return dict(pickle.loads(drawn))


def _serve() -> None:
    gc.disable()  # this process is brief
    import multiprocessing

    import matplotlib
    from fontTools import subset
    from matplotlib import font_manager
    from matplotlib.backends import backend_pdf, backend_svg  # noqa: F401  once, before the workers fork

    from fullcount.report.figures import draw

    matplotlib.rcParams.update(SAVING)
    subset.Options = partial(subset.Options, drop_tables=[*subset.Options().drop_tables, *LAYOUT_TABLES])
    try:
        charts = pickle.load(sys.stdin.buffer)
    except EOFError:  # the run was killed, and cannot remove the scratch folder
        shutil.rmtree(matplotlib.get_configdir())
        return
    if any(map(draw.lacking, charts.values())):
        del os.environ[OWN_FONTS_ONLY]
        font_manager.fontManager.ttflist += font_manager.FontManager().ttflist
    gc.freeze()  # or each worker's first collection would copy all that was imported
    workers = min(len(charts), os.cpu_count() or 1, MOST_WORKERS)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), gc.enable) as pool:
        drawn = list(pool.map(_files, charts, charts.values()))
    pickle.dump([file for files in drawn for file in files], sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)


def _files(name: str, chart: Chart) -> list[tuple[str, bytes]]:
    from fullcount.report.figures import draw

    figure, files = draw.draw(chart), []
    for kind, metadata in UNDATED.items():
        picture = io.BytesIO()
        figure.savefig(picture, format=kind, metadata=metadata)
        files.append((f"{name}.{kind}", picture.getvalue()))
    return files


if __name__ == "__main__":
    _serve()
