"""Kernels that are compiled ahead of time, for C and for Python."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import mock_cuda
import tilepy
import tilepy.language as tl
from processes import python, write_files
from support import SIMULATED, dev, host
from tilepy.tools.tensor_descriptor import TensorDescriptor

HERE = Path(__file__).parent
KERNELS = """
    import triton
    import triton.language as tl

    @triton.autotune([triton.Config({"TILE": 32}), triton.Config({"TILE": 64})], key=["M"])
    @triton.jit
    def matmul(a, b, c, M, N, K, step, TILE: tl.constexpr, TYPE: tl.constexpr):
        m = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
        n = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
        total = tl.zeros((TILE, TILE), TYPE)
        for start in range(0, K, TILE):
            k = start + tl.arange(0, TILE)
            x = tl.load(a + m * K + k[None, :] * step, (m < M) & (k[None, :] < K))
            total += tl.dot(x, tl.load(b + n * K + k[:, None], (k[:, None] < K) & (n < N)))
        tl.store(c + m * N + n, total, (m < M) & (n < N))
"""
GENERAL = "*i8, *i8, *i32:16, i32, i32, i32, i32, 64, tl.int32"
ALIGNED = "*i8:16, *i8:16, *i32:16, i32:16, i32:16, i32:16, i32=1, 64, tl.int32, num_stages=4"


@pytest.fixture(autouse=True)
def on_a_gpu(monkeypatch):
    if os.environ["TILEPY_TEST_TARGET"] == "cpu":
        monkeypatch.setenv("TILEPY_SIMULATE", "sm_90")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    write_files(folder, {"kernels.py": KERNELS})
    options = "-s", GENERAL, "-s", ALIGNED, "-t", "sm_80", "-t", "sm_90", "-o", "out/products"
    printed = python("-m", "tilepy", "export", "kernels.py:matmul", *options, cwd=folder)
    assert printed.split() == ["out/products.h", "out/products.c", "out/products.tilepy"]
    (folder / "kernels.py").unlink()
    return folder / "out"


def loaded_driver():
    dev(np.zeros(1))
    return re.search(r"/\S*/lib(mock_)?cuda\.so\S*", Path("/proc/self/maps").read_text())[0]


def test_a_c_program_runs_matmul(exported, tmp_path):
    driver = mock_cuda.build(tmp_path) if SIMULATED else loaded_driver()
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "-c", exported / "products.c"], cwd=tmp_path, check=True)
    inputs = "-include", exported / "products.h", HERE / "exported_matmul.c", "products.o", driver
    subprocess.run(["cc", *flags, *inputs], cwd=tmp_path, check=True)
    if shutil.which("c++"):
        subprocess.run(["c++", "-fsyntax-only", "-xc++", exported / "products.h"], check=True)
    run = lambda device: subprocess.check_output([tmp_path / "a.out", device], text=True, timeout=60).split()
    for device in "014" if SIMULATED else "0":
        assert run(device) == ["0:right"] * 4 + ["1:refused"]
    if SIMULATED:
        assert run("3")[0] == "209:refused"


def multiply(kernel, m, n, k, step=1):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, max(m, n) * k * step + 16, dtype=np.int8) for _ in "ab")
    c = dev(np.zeros((m, n), np.int32))
    kernel[tilepy.cdiv(m, 64), tilepy.cdiv(n, 64)](dev(a), dev(b), c, m, n, K=k, step=step)
    rows = a[np.arange(m)[:, None] * k + np.arange(k) * step].astype(np.int32)
    np.testing.assert_array_equal(host(c), rows @ b[: n * k].reshape(n, k).T)


def test_a_bundle_launches_without_source_or_compiling(exported):
    before = tilepy.stats()
    (kernel,) = tilepy.load_bundle(exported / "products.tilepy").values()
    assert kernel.constants["TILE"] == "64"
    for sizes in ((144, 80, 160), (16, 16, 0), (33, 70, 19, 2), (1, 1, 1)):
        multiply(kernel, *sizes)
    assert tilepy.stats() == before | {"launches": before["launches"] + 4}


def test_a_bundle_of_format_1_still_loads():
    kernel = tilepy.load_bundle(HERE / "format_1.tilepy")["matmul"]
    multiply(kernel, 144, 80, 160)
    multiply(kernel, 16, 16, 0)


def test_launches_that_a_bundle_cannot_serve(exported):
    kernel = tilepy.load_bundle(exported / "products.tilepy")["matmul"]
    x, out = dev(np.zeros(16, np.int8)), dev(np.zeros(16, np.int32))
    with pytest.raises(TypeError, match=r"argument 'c': it was exported as \*i32, not \*i8"):
        kernel[1,](x, x, x, 2, 2, 2, 1)
    with pytest.raises(TypeError, match="missing the argument 'step'"):
        kernel[1,](x, x, out, 2, 2, 2)
    with pytest.raises(TypeError, match="no run-time parameter 'num_warps'"):
        kernel[1,](x, x, out, 2, 2, 2, 1, num_warps=8)
    with pytest.raises(OverflowError, match="does not fit in i32"):
        kernel[1,](x, x, out, 2**31, 2, 2, 1)
    with pytest.raises(ValueError, match="grids past 65,535"):
        kernel[1, 65_536](x, x, out, 2, 2, 2, 1)


def test_damaged_and_later_bundles(exported, tmp_path):
    good, path = (exported / "products.tilepy").read_bytes(), tmp_path / "bad.tilepy"
    for bad in (b"", good[:-30], good[:200] + bytes(8) + good[208:], b"text"):
        path.write_bytes(bad)
        with pytest.raises(ValueError, match="is damaged"):
            tilepy.load_bundle(path)
    with zipfile.ZipFile(exported / "products.tilepy") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    for old, new, message in (
        ('"format": 1', '"format": 2', "upgrade"),
        ('["param", 32, 0, 0, ', '["param", 32, 0, 0, 9', "damaged"),
    ):
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content.replace(old.encode(), new.encode()))
        with pytest.raises(ValueError, match=message):
            tilepy.load_bundle(path)
    assert json.loads(files["manifest.json"])["tilepy"] == tilepy.__version__


@tilepy.jit
def shift(sink, pair, default, nothing, TEXT: tl.constexpr):
    sink.store([0, 0], tl.load(pair[0] + tl.arange(0, 16))[None, :] + pair[1] + default)


def test_exporting_what_launches_return(tmp_path):
    out, x = dev(np.zeros((1, 16), np.float32)), dev(np.arange(16, dtype=np.float32))
    sink = TensorDescriptor.from_tensor(out, [1, 16])
    first, second = (shift[1,](sink, (x, 0.5), 32, None, text) for text in ("*/ ??/\n", "other"))
    paths = tilepy.export(tmp_path / "a.b", {"load": first, "MAX": [second]})
    subprocess.run(["cc", "-Wall", "-Werror", "-c", *paths[:2]], cwd=tmp_path, check=True)
    assert "void *pair_0, float pair_1, int32_t default_)" in paths[0].read_text()
    kernel = tilepy.load_bundle(paths[2])["load"]
    kernel[1,](sink, (x, 0.25), 64, None)
    np.testing.assert_array_equal(host(out)[0], host(x) + 64.25)
    with pytest.raises(ValueError, match="was not exported for sm_.* i32:1"):
        kernel[1,](sink, (x, 0.25), 3)
    assert paths[2].read_bytes() == tilepy.export(tmp_path / "again", {"load": first, "MAX": second})[2].read_bytes()
    for kernels, error, message in (
        ([first, second], ValueError, "differ in types or compile-time values"),
        ({"int": first}, ValueError, "cannot name a C function"),
        ([shift], TypeError, "what a launch or kernel.compile returns"),
        ([], ValueError, "no kernel"),
    ):
        with pytest.raises(error, match=message):
            tilepy.export(tmp_path / "never", kernels)
    with pytest.raises(ValueError, match="only code for NVIDIA"):
        tilepy.export(tmp_path / "never", [first], ["cpu"])
    assert not list(tmp_path.glob("never*"))
    (tmp_path / "mine.c").write_text("int main;")
    with pytest.raises(FileExistsError, match=r"mine\.c was not written by tilepy"):
        tilepy.export(tmp_path / "mine", [first])
    assert [path.read_text() for path in tmp_path.glob("mine*")] == ["int main;"]
    assert tilepy.export(tmp_path / "a.b", [first]) == paths


@pytest.mark.parametrize(
    "place, signature, message",
    [
        ("kernels.py:other", GENERAL, "has no kernel named 'other'"),
        ("kernels.py:matmul", "*i8, *i9", "'*i9' is neither a type"),
        ("kernels.py:matmul", "*i8, num_wraps=4", "'num_wraps=4' is no launch option"),
        ("kernels.py:matmul", "*i8", "'b' has neither a type"),
    ],
)
def test_bad_commands(tmp_path, place, signature, message):
    write_files(tmp_path, {"kernels.py": KERNELS})
    error = python("-m", "tilepy", "export", place, "-s", signature, "-t", "sm_90", cwd=tmp_path, status=1)
    assert error.startswith("tilepy export: ") and message in error
