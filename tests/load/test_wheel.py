"""The wheel has only what users run, and needs only what they install."""

import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
IMPORT_ALL = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"


def installed_with(requirements, extras=()):
    for wanted in map(Requirement, requirements):
        if not wanted.marker or any(wanted.marker.evaluate({"extra": e}) for e in ("", *extras)):
            found = distribution(wanted.name)
            yield found
            yield from installed_with(found.requires or (), wanted.extras)


@pytest.mark.long
def test_the_wheel_lacks_the_benchmarks_and_imports_without_dev_dependencies(tmp_path):
    site, libraries = tmp_path / "site", Path(pytest.__file__).parents[1]
    [built] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(built) as wheel:
        wheel.extractall(site)
        files = [Path(name) for name in wheel.namelist() if name.endswith(".py")]
    assert Path("loadtest/suite/run.py") in files
    assert not {"benchmarks", "soak", "capacity"} & {part for one in files for part in one.parts}

    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    by_name = {one.name: one for one in installed_with(needed)}
    for top in {file.parts[0] for one in by_name.values() for file in one.files} - {".."}:
        (site / top).symlink_to(libraries / top)

    def importing(*modules):
        # With -S, the libraries that are installed here are not seen.
        command = [sys.executable, "-S", "-c", IMPORT_ALL, *modules]
        return subprocess.run(command, cwd=site, capture_output=True, text=True)

    names = [".".join(one.with_suffix("").parts) for one in files if one.stem != "__main__"]
    done = importing(*(name.removesuffix(".__init__") for name in names))
    assert done.returncode == 0, done.stderr
    assert "No module named 'duckdb'" in importing("duckdb").stderr
