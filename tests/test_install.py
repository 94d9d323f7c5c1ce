"""The built wheel works away from the checkout."""

import os
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder

from support import ROOT


def test_wheel_holds_both_packages_and_runs_the_example(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    installed = {path.name.partition("-")[0] for path in (tmp_path / "site").iterdir()}
    assert installed == {"fullcount", "fullcount_schemas", "fullcount_example"}

    program = "import fullcount as f; print(f.__file__, f.run(f.example()).arms['tokens'].to_list())"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split(maxsplit=1) == [str(tmp_path / "site/fullcount/__init__.py"), "[675412, 1722390]\n"]
    assert os.path.exists("reports/swe-replay/report.html")
