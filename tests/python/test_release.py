"""The installed package against the records of the releases, and each check against a change that it must catch."""

import json
import re
import subprocess

import pytest
import torch
from torch.export.passes import move_to_device_pass

import exported
import rtkernels
from record import HERE, LIBRARY, PACKAGE
from surface import c_abi, command, operators, package

INCLUDE = HERE.parents[1] / "include"
RELEASES = sorted(program.parent for program in HERE.glob("*/exported.pt2"))
(LAST,) = (archive.parent for archive in HERE.glob("*/include.tar.gz"))

# What differs from the last release on purpose: the sentence that a check gives, and words of the changelog's entry.
INTENDED = {}


def recorded(surface):
    return json.loads((LAST / f"{surface}.json").read_text())


def assert_breaks(found, expected):
    """`expected` is part of one of the sentences, or None for an addition."""
    found = list(found)
    assert found == [] if expected is None else any(expected in sentence for sentence in found), found


@pytest.fixture(scope="module")
def todays_command():
    if missing := command.why_not():
        pytest.skip(missing)
    return command.describe(PACKAGE / "rtk")


def test_the_interfaces_differ_from_the_last_release_only_as_the_changelog_says():
    found = [
        *c_abi.breaks(recorded("c_abi"), c_abi.describe(INCLUDE, LIBRARY)),
        *package.breaks(recorded("package"), package.describe()),
        *operators.breaks(recorded("operators"), operators.describe()),
    ]
    assert sorted(found) == sorted(INTENDED)
    changelog = (INCLUDE.parent / "CHANGELOG.md").read_text()
    assert [words for words in INTENDED.values() if words not in changelog] == []


def test_rtk_has_only_gained(todays_command):
    assert list(command.breaks(recorded("command"), todays_command)) == []


def test_objects_keep_the_attributes_that_their_classes_do_not_show(cpu):
    with rtkernels.Communicator(rank=0, world=1, capacity=64, device=cpu) as communicator:
        assert (communicator.rank, communicator.world) == (0, 1)
    assert rtkernels.Error(rtkernels.ErrorKind.io, "text").kind is rtkernels.ErrorKind.io
    assert rtkernels.__version__ == rtkernels.report.info()["version"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
@pytest.mark.skipif(torch.__version__ < "2.9", reason="PyTorch before 2.9 cannot read the layout of this archive")
def test_an_exported_program_gives_the_releases_bytes(release, device):
    with torch.device("cpu"):
        program, expected = exported.load(release / "exported.pt2")
    inputs = [tensor.to(device) for tensor in program.example_inputs[0]]
    module = move_to_device_pass(program, inputs[0].device).module()
    assert exported.digests(module(*inputs)) == expected
    assert not set(exported.digests(module(inputs[0] * 3, inputs[1]))) & set(expected)


def test_the_programs_call_every_function_and_the_digests_cover_every_op():
    def text_of(pattern):
        return "".join(file.read_text() for folder in RELEASES for file in folder.glob(pattern))

    assert set(recorded("c_abi")["symbols"]) <= set(re.findall(r"(rt_\w+)\(", text_of("*.c")))
    ops = [op for op in rtkernels.report.info()["ops"] if f"rtkernels.{op}" in recorded("package")]
    assert ops and set(ops) <= {line.split()[1] for line in text_of("digests.txt").splitlines()}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("} rt_launch;", "int64_t more; } rt_launch; RT_API void rt_more(void); enum { RT_MORE };", None),
        ("} rt_device;", "int32_t more; } rt_device;", "rt_device had 8 bytes and has 12"),
        ("uint64_t compiles;", "int32_t more; uint64_t compiles;", "new field, more, within"),
        ("int32_t block_m;", "int32_t more, block_m;", "block_m offset was 4 and is 8"),
        ("float amax_floor;", "int32_t amax_floor;", "amax_floor type was float and is int32_t"),
        ("int32_t sized;", "", "sized is gone"),
        ("RT_FROZEN = 8", "RT_FROZEN = 80", "RT_FROZEN was 8 and is 80"),
        ("1e-6F", "1e-5F", "RT_DEFAULT_EPS was"),
        ("rt_freeze(void)", "rt_freeze(int32_t hard)", "rt_freeze was"),
        ("typedef int32_t rt_status", "typedef int64_t rt_status", "rt_status was int32_t"),
    ],
)
def test_a_change_to_a_header_is_told_from_an_addition(tmp_path, old, new, expected):
    subprocess.run(["tar", "-xzf", LAST / "include.tar.gz", "-C", tmp_path], check=True)
    (header, *_) = (file for file in tmp_path.glob("include/rt/c/*.h") if old in file.read_text())
    header.write_text(header.read_text().replace(old, new))
    before = recorded("c_abi")
    assert_breaks(c_abi.breaks(before, before | c_abi.declarations(tmp_path / "include")), expected)


def test_a_library_without_a_symbol_or_with_another_soname_is_caught(tmp_path):
    source, library = tmp_path / "few.c", tmp_path / "few.so"
    source.write_text("void rt_free(char* text) {}\n")
    c_abi.clang(INCLUDE, source, "-shared", "-Wl,-soname,librtkernels.so.2", "-o", library)
    before = recorded("c_abi")
    found = list(c_abi.breaks(before, before | c_abi.exports(library)))
    assert "symbols has lost rt_copy" in found and "symbols has lost rt_free" not in found
    assert_breaks(found, "soname was librtkernels.so.1")


@pytest.mark.parametrize(
    ("replacement", "expected"),
    [
        (lambda path=None, sized=False, *, more=0: None, None),
        (lambda file, *, sized=False: None, "path is gone"),
        (lambda path, /, *, sized=False: None, "path keyword is gone"),
        (lambda more=0, path=None, *, sized=False: None, "path position was 0 and is 1"),
        (lambda path, *, sized=True: None, "sized default was False and is True"),
        (lambda path, *, sized: None, "sized optional is gone"),
        (lambda path, *, sized=False, more: None, "new parameter, more, with no default"),
    ],
)
def test_a_change_to_a_signature_is_told_from_an_addition(monkeypatch, replacement, expected):
    monkeypatch.setattr(rtkernels, "read_manifest", replacement)
    assert_breaks(set(package.breaks(recorded("package"), package.describe())) - set(INTENDED), expected)


def test_a_change_to_a_functional_form_is_caught(monkeypatch):
    monkeypatch.setattr(rtkernels.torch.functional, "quantize", lambda x, *, dtype=None: None)
    assert_breaks(package.breaks(recorded("package"), package.describe()), "functional.quantize parameters pad_rows")


def test_a_lost_method_is_caught(monkeypatch):
    monkeypatch.delattr(rtkernels.Communicator, "reset")
    assert_breaks(package.breaks(recorded("package"), package.describe()), "Communicator.reset is gone")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (" launch)", " launch, int more=0)", None),
        (" launch)", " launch, int more)", "has become"),
        ("Tensor src", "Tensor x", "has become"),
        ("Tensor(a1!) dst", "Tensor dst", "has become"),
        ("rtkernels::copy", "rtkernels::duplicate", "rtkernels::copy is gone"),
    ],
)
def test_a_change_to_a_schema_is_told_from_an_addition(old, new, expected):
    before = recorded("operators")
    assert old in json.dumps(before)
    assert_breaks(operators.breaks(before, json.loads(json.dumps(before).replace(old, new))), expected)


def test_a_change_to_rtk_is_caught(tmp_path, monkeypatch):
    """The stand-in renames a flag, a command and a field, turns a number into text, and always succeeds."""
    edits = r's/--seconds/--budget/; s/^  warm /  heat /; s/"cache_dir"/"folder"/; s/"removed": 0/"removed": "0"/'
    stand_in = tmp_path / "rtk"
    stand_in.write_text(f"#!/bin/sh\n'{PACKAGE}/rtk' \"$@\" | sed '{edits}'\n")
    stand_in.chmod(0o755)
    monkeypatch.setattr(command, "COMMAND_LINES", ["rtk info --json", "rtk cache list --json", "rtk run no_such_op"])
    found = list(command.breaks(recorded("command"), command.describe(stand_in)))
    for expected in [
        "lost --seconds",
        "flags rtk warm is gone",
        "lost .cache_dir:",
        "lost .removed: int",
        "was 2 and is 0",
    ]:
        assert_breaks(found, expected)
