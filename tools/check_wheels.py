"""Checks that Rankband installs without a compiler on Linux and macOS, on both processors."""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def _linux(processor: str) -> list[str]:
    """Up to the C library of Debian 12. pip does not work out the older tags itself."""
    return [
        f"manylinux{glibc}_{processor}" for glibc in ("2014", *(f"_2_{n}" for n in range(5, 37)))
    ]


PLATFORMS = {
    "Linux on x86-64": _linux("x86_64"),
    "Linux on ARM": _linux("aarch64"),
    "macOS 14 on x86-64": ["macosx_14_0_x86_64"],
    "macOS 14 on ARM": ["macosx_14_0_arm64"],
}


def problem_on(tags: list[str]) -> str:
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    with tempfile.TemporaryDirectory() as nowhere:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run"]
        command += ["--disable-pip-version-check", "--only-binary=:all:", f"--target={nowhere}"]
        command += [f"--constraint={ROOT / 'constraints.txt'}"]
        command += [f"--platform={tag}" for tag in tags]
        done = subprocess.run([*command, *needed], capture_output=True, text=True)
    return (done.stdout + done.stderr).strip() if done.returncode else ""


def main() -> int:
    failed = False
    for name, tags in PLATFORMS.items():
        problem = problem_on(tags)
        print(f"{name}: {problem or 'every dependency has a wheel'}")
        failed |= bool(problem)
    return failed


if __name__ == "__main__":
    sys.exit(main())
