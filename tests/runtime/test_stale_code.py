"""Whatever a kernel read when it was compiled may change; the next launch must see that."""

import array
import importlib
import sys
import types

import numpy as np
import pytest

import tilepy
import tilepy.language as tl
from support import dev, host

NUMBER = tl.constexpr(1)


def result(kernel, *args):
    out = dev(np.zeros(1, np.int32))
    kernel[1,](out, *args)
    return host(out)[0]


def reading(expression, **scope):
    kernel = tilepy.from_source(f"def kernel(out):\n    tl.store(out, {expression})", "kernel", scope)
    return kernel, kernel.__globals__


def giving(number):
    return tilepy.from_source(f"def helper():\n    return {number}", "helper")


@tilepy.jit
def global_number():
    return NUMBER


def test_a_global_of_a_callee(monkeypatch):
    kernel, _ = reading("inner()", inner=global_number)
    assert result(kernel) == 1
    monkeypatch.setitem(globals(), "NUMBER", tl.constexpr(2))
    assert result(kernel) == 2
    monkeypatch.delitem(globals(), "NUMBER")
    with pytest.raises(tilepy.CompilationError, match="NUMBER"):
        result(kernel)


def test_a_callee_that_is_defined_again_or_edited():
    kernel, scope = reading("helper()", helper=giving(1))
    assert result(kernel) == 1
    scope["helper"] = giving(2)
    assert result(kernel) == 2
    scope["helper"]._unsafe_update_src("def helper():\n    return 3")
    assert result(kernel) == 3


def test_a_global_that_comes_to_hide_a_builtin():
    kernel, scope = reading("max(1, 2)")
    assert result(kernel) == 2
    scope["max"] = tilepy.from_source("def total(a, b):\n    return a + b", "total")
    assert result(kernel) == 3


def test_a_closure():
    @tilepy.jit
    def kernel(out):
        tl.store(out, number)

    for value in (1, 2, 1):
        number = tl.constexpr(value)
        assert result(kernel) == value


class Settings:
    size = 1


@pytest.mark.parametrize("make", [lambda: types.ModuleType("m"), lambda: type("T", (Settings,), {}), Settings])
def test_an_attribute(make):
    holder = make()
    kernel, _ = reading("holder.size if hasattr(holder, 'size') else 1", holder=holder)
    assert result(kernel) == 1
    for value in (2, 3):
        holder.size = value
        assert result(kernel) == value


@pytest.mark.parametrize("expression", ["holder.scale", "holder.scales[0]"])
def test_a_property_that_computes_its_value(expression):
    class Derived(Settings):
        scale = property(lambda self: self.size * 1000.0)
        scales = property(lambda self: (self.size * 1000,))

    holder = Derived()
    kernel, _ = reading(expression, holder=holder)
    for holder.size in (1, 2):
        assert result(kernel) == holder.size * 1000
    out = dev(np.zeros(1, np.int32))
    assert kernel[1,](out) is kernel[1,](out)


def test_an_attribute_of_an_argument():
    @tilepy.jit
    def kernel(out, SETTINGS: tl.constexpr):
        tl.store(out, SETTINGS.size)

    settings = Settings()
    for settings.size in (1, 2):
        assert result(kernel, settings) == settings.size


@pytest.mark.parametrize("table", [[1], {0: 1}, tl.constexpr([1]), np.ones(1, np.int32), array.array("i", [1])])
def test_a_container_that_is_changed_in_place(table):
    kernel, _ = reading("int(table[0])", table=table)
    assert result(kernel) == 1
    getattr(table, "value", table)[0] = 2
    assert result(kernel) == 2


def test_a_global_that_a_constexpr_function_reads():
    text = """
        @tilepy.constexpr_function
        def twice():
            return 2 * plain()

        def plain():
            return number

        def kernel(out):
            tl.store(out, twice())
    """
    kernel = tilepy.from_source(text, "kernel", {"number": 1})
    assert result(kernel) == 2
    kernel.__globals__["number"] = 2
    assert result(kernel) == 4


def test_a_module_that_is_edited_and_reloaded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    text = "import tilepy\n@tilepy.jit\ndef helper():\n    return {}\n"
    (tmp_path / "edited_module.py").write_text(text.format(1))
    module = importlib.import_module("edited_module")
    monkeypatch.delitem(sys.modules, "edited_module")
    monkeypatch.setitem(sys.modules, "edited_module", module)
    kernel, _ = reading("module.helper()", module=module)
    (tmp_path / "edited_module.py").write_text(text.format(2))
    assert result(kernel) == 1
    importlib.reload(module)
    assert result(kernel) == 2


def test_the_debug_switch(monkeypatch):
    kernel, _ = reading("1")
    for value in ("1", "0"):
        monkeypatch.setenv("TRITON_DEBUG", value)
        assert kernel[1,](dev(np.zeros(1, np.int32))).metadata.debug == (value == "1")
