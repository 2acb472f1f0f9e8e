"""Pins a release: records what the installed package offers and computes, in a folder named for its version.

    python tests/release/record.py [TREE]

TREE is the checkout that the package was built from, for its headers and its manual. By default it is this one.
"""

import argparse
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import exported
import rtkernels
from digests.cases import cases
from surface import c_abi, command, operators, package

HERE = Path(__file__).resolve().parent
PACKAGE = Path(rtkernels.__file__).parent
LIBRARY = next(PACKAGE.glob("librtkernels.so.*"))


def archive_headers(include: Path, archive: Path) -> None:
    """In an archive they are safe from formatters and search-and-replace, and no search finds them before today's."""
    with tarfile.open(archive, "w:gz") as tar:
        for header in sorted(include.rglob("*.h")):
            entry = tarfile.TarInfo(str(header.relative_to(include.parent)))
            entry.size, entry.mtime = header.stat().st_size, int(header.stat().st_mtime)
            with header.open("rb") as contents:
                tar.addfile(entry, contents)


def digest_new_cases(include: Path, scratch: Path) -> str:
    """Those that an earlier release recorded are checked from its file."""
    known = {line.partition(" ")[2] for file in HERE.glob("*/digests.txt") for line in file.read_text().splitlines()}
    program = scratch / "rtk_digests"
    sources = sorted(HERE.glob("digests/*.cpp"))
    compiler = [os.environ.get("CXX", "c++"), "-std=c++20", "-pthread", f"-I{include}", f"-Wl,-rpath,{PACKAGE}"]
    subprocess.run([*compiler, *sources, LIBRARY, "-ldl", "-o", program], check=True)
    new = "".join(f"{case}\n" for case in dict.fromkeys(cases()) if case not in known)
    return subprocess.run([program, "record"], input=new, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tree", nargs="?", type=Path, default=HERE.parents[1])
    tree = parser.parse_args().tree.resolve()
    include = tree / "include"
    release = HERE / rtkernels.__version__.rpartition(".")[0]
    if (release / "include.tar.gz").exists():
        parser.error(f"{release} is already recorded, and a record never changes")
    if missing := command.why_not():
        parser.error(missing)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "release")
        folder.mkdir()
        surfaces = {
            "c_abi": c_abi.describe(include, LIBRARY),
            "command": command.documented(command.describe(PACKAGE / "rtk"), (tree / "docs/runtime.md").read_text()),
            "package": package.describe(),
            "operators": operators.describe(),
        }
        for name, description in surfaces.items():
            (folder / f"{name}.json").write_text(json.dumps(description, indent=1) + "\n")
        if digests := digest_new_cases(include, Path(scratch)):
            (folder / "digests.txt").write_text(digests)
        exported.save(folder / "exported.pt2")
        archive_headers(include, folder / "include.tar.gz")
        shutil.copytree(folder, release, dirs_exist_ok=True)
    for file in [*HERE.glob("*/*.json"), *HERE.glob("*/include.tar.gz")]:
        if file.parent != release:
            file.unlink()  # Only the last release's interfaces bind.
    print(f"Recorded {release}")


if __name__ == "__main__":
    main()
