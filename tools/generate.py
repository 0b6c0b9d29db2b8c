"""Generates rankband/v1 from proto/, or with --check says whether it is current."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path("rankband/v1")


def generate(out: Path) -> None:
    plugins = Path(sys.executable).parent
    command = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto"]
    command += [f"--plugin={plugins}/protoc-gen-{name}" for name in ("mypy", "mypy_grpc")]
    command += [f"--{kind}_out={out}" for kind in ("python", "grpc_python")]
    command += [f"--{kind}_out=quiet:{out}" for kind in ("mypy", "mypy_grpc")]
    command += sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("proto/**/*.proto"))
    subprocess.run(command, cwd=ROOT, check=True)
    (out / PACKAGE / "__init__.py").write_text('"""Generated from proto/ by `make generate`."""\n')


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*.py*")}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        if "--check" not in sys.argv:
            shutil.copytree(scratch / PACKAGE, ROOT / PACKAGE, dirs_exist_ok=True)
        if contents(scratch / PACKAGE) != contents(ROOT / PACKAGE):
            sys.exit(f"{PACKAGE} does not match proto/: run `make generate`")


if __name__ == "__main__":
    main()
