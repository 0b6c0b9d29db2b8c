"""Generates rankband/v1 from proto/, or with --check says whether it is current."""

import shutil
import subprocess
import sys
import tempfile
from itertools import batched
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path("rankband/v1")
HEADER = '"""Generated from proto/ by `make generate`."""\n'


def generate(out: Path) -> None:
    plugins = Path(sys.executable).parent
    command = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto"]
    command += [f"--plugin={plugins}/protoc-gen-{name}" for name in ("mypy", "mypy_grpc")]
    command += [f"--{kind}_out={out}" for kind in ("python", "grpc_python")]
    command += [f"--{kind}_out=quiet:{out}" for kind in ("mypy", "mypy_grpc")]
    command += [f"--descriptor_set_out={out}/descriptors", "--include_source_info"]
    command += sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("proto/**/*.proto"))
    subprocess.run(command, cwd=ROOT, check=True)
    (out / PACKAGE / "__init__.py").write_text(HEADER)
    comments = comments_in(FileDescriptorSet.FromString((out / "descriptors").read_bytes()))
    lines = "".join(f"    {name!r}: {text!r},\n" for name, text in sorted(comments.items()))
    (out / PACKAGE / "comments.py").write_text(f"{HEADER}\nCOMMENTS = {{\n{lines}}}\n")


def comments_in(descriptors: FileDescriptorSet) -> dict[str, str]:
    """By the full name of what each is about. The generated descriptors have none."""
    comments = {}
    for file in descriptors.file:
        for location in file.source_code_info.location:
            # A path is pairs of a field's number and an index into that field.
            if location.leading_comments and len(location.path) % 2 == 0:
                part, names = file, [file.package]
                for number, index in batched(location.path, 2, strict=True):
                    part = getattr(part, part.DESCRIPTOR.fields_by_number[number].name)[index]
                    names.append(part.name)
                comments[".".join(names)] = " ".join(location.leading_comments.split())
    return comments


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
