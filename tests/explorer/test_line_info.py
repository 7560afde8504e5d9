"""TILEPY_LINE_INFO adds tables of lines to a binary, and changes none of its instructions."""

import struct

import pytest
from explored import product, product_arguments

import tilepy
from tilepy import _tools


def sections(elf):
    (table,), (count, names) = struct.unpack_from("Q", elf, 40), struct.unpack_from("2H", elf, 60)
    headers = [struct.unpack_from("I20x2Q", elf, table + 64 * at) for at in range(count)]
    return {elf[headers[names][1] + name :].partition(b"\0")[0]: elf[at : at + size] for name, at, size in headers}


@pytest.mark.parametrize(
    ("target", "code"), [("sm_90", b".text.product"), ("sm_80", b".text.product"), ("gfx942", b".text")]
)
def test_lines_leave_the_code_alone(target, code, monkeypatch):
    if target.startswith("sm_") and not _tools.find_ptxas():
        pytest.skip("no ptxas")
    binaries = []
    for setting in "01":
        monkeypatch.setenv("TILEPY_LINE_INFO", setting)
        binaries.append(sections(tilepy.jit(product.fn).compile(*product_arguments(), target=target).kernel))
    plain, with_lines = binaries
    assert b".debug_line" not in plain and b"explored.py" in with_lines[b".debug_line"]
    assert plain[code] == with_lines[code]
