"""What can be checked of the Docker image without an engine."""

from pathlib import Path

from docker.utils.build import exclude_paths
from hatchling.builders.wheel import WheelBuilder

from support.harness import ROOT


def test_the_build_gets_every_file_of_the_wheel():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    context = exclude_paths(str(ROOT), [line for line in lines if not line.startswith("#")])
    files = WheelBuilder(str(ROOT)).recurse_included_files()
    needed = {str(Path(one.path).relative_to(ROOT)) for one in files}
    assert "rankband_cli/main.py" in needed
    assert needed | {"pyproject.toml", "constraints.txt", "README.md"} <= context
    assert not {".env", ".git", "tests"} & context


def test_the_image_has_the_projects_python():
    version = (ROOT / ".python-version").read_text().strip()
    stages = [one for one in (ROOT / "Dockerfile").read_text().splitlines() if one[:4] == "FROM"]
    assert {stage.split()[1] for stage in stages} == {f"python:{version}-slim"}
