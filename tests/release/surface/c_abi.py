"""The library's SONAME and symbols, and what its C headers declare."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from surface.compare import Description, in_both, losses


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def clang(include: Path, *arguments: str | Path) -> str:
    return output("clang" + os.environ.get("LLVM_SUFFIX", ""), "-I", include, "-xc", *arguments)


def evaluate(include: Path, expressions: list[str]) -> dict[str, int | float]:
    """Sizes, offsets and constants, as a compiled program sees them."""
    prints = "".join(f'printf("%.17g\\n", (double)({expression}));\n' for expression in expressions)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "probe.c"), Path(folder, "probe")
        source.write_text(f"#include <rt/rtkernels_c.h>\n#include <stdio.h>\nint main(void) {{\n{prints}}}\n")
        clang(include, source, "-o", program)
        return dict(zip(expressions, map(json.loads, output(program).split()), strict=True))


def declarations(include: Path) -> Description:
    header = include / "rt/rtkernels_c.h"
    nodes = json.loads(clang(include, "-fsyntax-only", "-Xclang", "-ast-dump=json", header))["inner"]

    def types_of(kind: str, among: list[Description]) -> dict[str, str]:
        return {node["name"]: node["type"]["qualType"] for node in among if node["kind"] == kind}

    ours = [node for node in nodes if node.get("name", "").startswith("rt_")]
    structs = {node["name"]: types_of("FieldDecl", node["inner"]) for node in ours if node.get("completeDefinition")}
    enumerators = types_of("EnumConstantDecl", [inner for node in nodes for inner in node.get("inner", [])])
    constants = [name for name in enumerators if name.startswith("RT_")]
    constants += re.findall(r"^#define (RT_\w+) [-(\d]", clang(include, "-dM", "-E", header), re.MULTILINE)

    sizes = [f"sizeof({struct})" for struct in structs]
    offsets = [f"offsetof({struct}, {field})" for struct, fields in structs.items() for field in fields]
    values = evaluate(include, constants + sizes + offsets)
    return {
        "functions": types_of("FunctionDecl", ours),
        "typedefs": types_of("TypedefDecl", ours),
        "constants": {name: values[name] for name in constants},
        "sizes": {struct: values[f"sizeof({struct})"] for struct in structs},
        "fields": {
            struct: {name: {"offset": values[f"offsetof({struct}, {name})"], "type": fields[name]} for name in fields}
            for struct, fields in structs.items()
        },
    }


def exports(library: Path) -> Description:
    return {
        "soname": re.findall(r"SONAME\s+(\S+)", output("objdump", "-p", library))[0],
        "symbols": sorted(output("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()),
    }


def describe(include: Path, library: Path) -> Description:
    return exports(library) | declarations(include)


def breaks(recorded: Description, today: Description) -> Iterator[str]:
    yield from losses(recorded | {"sizes": {}}, today)
    for struct, old, new in in_both(recorded["fields"], today["fields"]):
        old_size, new_size = recorded["sizes"][struct], today["sizes"][struct]
        may_grow = old.get("struct_size", {}).get("offset") == 0
        if new_size < old_size or (new_size > old_size and not may_grow):
            yield f"{struct} had {old_size} bytes and has {new_size}"
        # An old program's `struct_size` covers its padding, which may hold anything.
        for field in new:
            if field not in old and new[field]["offset"] < old_size:
                yield f"{struct} has a new field, {field}, within its first {old_size} bytes"
