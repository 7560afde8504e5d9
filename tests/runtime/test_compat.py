"""`install` cannot be undone, so each test is a process. Small stand-ins play Triton and PyTorch."""

import importlib.util

import pytest

from processes import python, write_files

PEERS = {
    "peers/triton/__init__.py": "from . import language\n__version__ = '3.6.0'\nclass Thing: pass",
    "peers/triton/language.py": "import triton",
    "peers/torch/__init__.py": """
        import importlib, types
        def triton():
            import triton.language
            assert importlib.import_module("triton") is triton
            return triton
        def generate(text):
            module = types.ModuleType("generated")
            exec(text, vars(module))
            return module
    """,
}
LIBRARY = {
    "library/__init__.py": """
        import importlib.util
        import triton
        import triton.language as tl
        def load(path):
            spec = importlib.util.spec_from_file_location("made_up", path)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    """,
    "library/uses_other.py": "import other",
    "other.py": "import triton",
    "loose/kernel.py": "import triton\ndef later():\n    import triton\n    return triton",
}


@pytest.fixture
def run(tmp_path):
    write_files(tmp_path, PEERS | LIBRARY)

    def run(text, *command, peers=True, **options):
        write_files(tmp_path, {"main.py": text})
        return python(*command or ["main.py"], cwd=tmp_path, path=[tmp_path / "peers"] * peers, **options)

    return run


@pytest.mark.parametrize("peers", [True, False], ids=["beside_triton", "alone"])
def test_every_way_to_import(run, peers):
    text = """
        from importlib import import_module, metadata, util
        from unittest import mock
        import tilepy, tilepy.language
        tilepy.compat.install()

        import triton
        import triton.language as tl
        import triton.language.extra.libdevice
        from triton import Config, language
        from triton.runtime.cache import FileCacheManager
        from triton.runtime.autotuner import Autotuner
        from triton.tools.tensor_descriptor import TensorDescriptor
        from triton.testing import *
        assert triton.jit is tilepy.jit and Config is tilepy.Config and do_bench is tilepy.testing.do_bench
        assert tl is language is import_module("triton.language") is tilepy.language
        assert Autotuner is tilepy.runtime.Autotuner
        assert import_module("triton") is __import__("triton") is triton
        assert import_module(".language", "triton") is tl
        assert util.find_spec("triton") and util.find_spec("triton.language")
        with mock.patch("triton.cdiv", None):
            assert triton.cdiv is None and tilepy.cdiv
        try:
            import triton.experimental.gluon.nvidia.hopper
        except ModuleNotFoundError as error:
            assert "Gluon" in str(error)
            print(error.name)
        from importlib import reload
        assert reload(triton) is triton and reload(mock) is mock and triton.knobs is tilepy.knobs
        print(triton.__version__, metadata.version("triton"), tilepy.__version__ != triton.__version__)
    """
    assert run(text, peers=peers).split() == ["triton.experimental.gluon.nvidia", "3.7.1", "3.7.1", "True"]


def test_pytorch_keeps_the_real_triton(run):
    text = """
        import pickle, tilepy
        tilepy.compat.install(version="3.9.0")
        import torch, triton
        real = torch.triton()
        assert real.language.triton is real is torch.generate("import triton").triton
        assert type(pickle.loads(pickle.dumps(real.Thing()))) is real.Thing
        import other
        print(real.__version__, triton.__version__, other.triton.__version__)
    """
    assert run(text).split() == ["3.6.0", "3.9.0", "3.9.0"]


def test_named_packages_alone_are_switched(run):
    text = """
        import tilepy
        tilepy.compat.install("library")
        import library.uses_other, triton
        loaded = library.load("loose/kernel.py")
        for module in library.triton, loaded.triton, loaded.later(), library.uses_other.other.triton, triton:
            print(module.__version__)
    """
    assert run(text).split() == ["3.7.1"] * 3 + ["3.6.0"] * 2


def test_coming_too_late_is_not_silent(run):
    late = "import library, tilepy\ntilepy.compat.install({})"
    assert "RuntimeError: library already imported Triton" in run(late.format("'library'"), status=1)
    assert "RuntimeWarning: library already" in run(late.format(""), "-Werror::RuntimeWarning", "main.py", status=1)


@pytest.mark.parametrize("package, error", [("torch", ValueError), ("a b", ValueError), (["fla"], TypeError)])
def test_bad_packages(package, error):
    with pytest.raises(error):
        importlib.import_module("tilepy.compat").install(package)


def test_run_starts_a_script_as_python_does(run):
    text = """
        import sys, triton, other
        print(__name__, sys.argv, triton.__version__, other.triton is triton)
        sys.exit(len(sys.argv) == 1 and "no arguments")
    """
    command = "-m", "tilepy", "run"
    assert run(text, *command, "main.py", "--only", "-m").strip() == "__main__ ['main.py', '--only', '-m'] 3.7.1 True"
    assert "no arguments" in run(text, *command, "-m", "main", status=1)
    options = "--only", "other", "--triton-version", "4.0"
    assert run(text, *command, *options, "main.py", "x").split()[-2:] == ["3.6.0", "False"]
    assert run(text, *command, *options, "-c", "import other; print(other.triton.__version__)").strip() == "4.0"
    assert "name a script" in run(text, *command, status=1)


def test_run_reaches_child_processes_and_keeps_the_sites_customization(run, tmp_path):
    write_files(tmp_path, {"peers/sitecustomize.py": "print('customized', flush=True)"})
    text = """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "import triton; print(triton.__version__)"])
    """
    assert run(text, "-m", "tilepy", "run", "main.py").split()[-3:] == ["customized", "customized", "3.7.1"]


def test_run_pytest_on_triton_tests(run):
    text = """
        import pytest
        triton = pytest.importorskip("triton")
        import numpy as np
        import triton.language as tl

        @triton.jit
        def kernel(out, N: tl.constexpr):
            assert N == 7
            tl.store(out, triton.cdiv(N, 2) * triton.next_power_of_2(N))

        def test_kernel():
            out = np.zeros(1, np.int32)
            kernel[(1,)](out, 7)
            assert out[0] == 32
    """
    assert "1 passed" in run(text, "-m", "tilepy", "run", "-m", "pytest", "main.py", env={"TILEPY_SIMULATE": "sm_90"})


def test_a_library_that_asks_for_gluon_finds_none(run):
    text = """
        import tilepy
        tilepy.compat.install()
        from importlib.util import find_spec
        from triton.experimental import gluon
        for name in ("experimental", "experimental.gluon", "experimental.gluon.language.nvidia", "language"):
            print(find_spec("triton." + name) is not None)
    """
    assert run(text).split() == ["False", "False", "False", "True"]


def test_gluon_kernels_can_be_defined_but_not_used(run):
    text = """
        import numpy as np, tilepy
        tilepy.compat.install()
        import triton, triton.language as tl
        import triton.experimental.gluon.language as gl
        from triton.experimental import gluon
        vendor, SIZE = gl.nvidia.hopper, gl.constexpr(4)

        @gluon.jit(do_not_specialize=["x"])
        def special(x, buffer: gl.shared_memory_descriptor, DTYPE: gl.constexpr = gl.float16):
            gl.store(x, 1)

        @triton.jit
        def plain(x, CALLS: tl.constexpr):
            tl.store(x, SIZE)
            if CALLS:
                special(x, x)

        x = np.zeros(1, np.int32)
        plain[(1,)](x, False)
        for attempt in (lambda: special[(1,)](x, x), lambda: plain[(1,)](x, True), lambda: vendor.fence()):
            try:
                attempt()
            except (tilepy.CompilationError, NotImplementedError) as error:
                print("Gluon, which tilepy does not compile" in str(error))
        print(x[0], hasattr(tilepy, "experimental"))
    """
    assert run(text).split() == ["True", "True", "True", "4", "False"]
