"""Makes `import triton` give tilepy, so that libraries written for Triton run unchanged.

`sys.modules` is left alone, because PyTorch needs the real Triton for its own compiler. Each import is decided by the
module that asks for it instead.
"""

from __future__ import annotations

import builtins
import importlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

import tilepy

from ._absent import missing_module

__all__ = ["install"]

_KEEP_TRITON = ("torch", "functorch", "torchgen", "triton")

_alias: ModuleType | None = None
_packages: set[str] = set()
_everywhere = False
_loaded_for: dict[str, bool] = {}  # for modules that a package loaded by path: whether they get tilepy


def install(*packages: str, version: str = "3.7.1") -> None:
    """From now on `import triton` gives tilepy inside `packages`; with none, everywhere but in PyTorch and Triton.

    Call it before they are imported. Further calls add packages. `version` is what `triton.__version__` reports; some
    libraries refuse Triton 3.4 to 3.7.0 on Hopper.
    """
    global _alias, _everywhere
    for package in packages:
        if not isinstance(package, str):
            raise TypeError(f"install takes names of packages, got {package!r}")
        if not all(map(str.isidentifier, package.split("."))) or package.partition(".")[0] in _KEEP_TRITON:
            raise ValueError(f"{package!r} is not a package that can be switched to tilepy")
    if late := _modules_holding_triton(packages):
        message = f"{', '.join(late[:5])} already imported Triton, so kernels there would not run on tilepy"
        if packages:
            raise RuntimeError(f"{message}; call tilepy.compat.install() before importing them")
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if _alias is None:
        _alias = _make_alias()
        _hook_imports()
        _hook_torch()
    vars(_alias)["__version__"] = version
    _packages.update(packages)
    _everywhere |= not packages


def _make_alias() -> ModuleType:
    """tilepy's names in a module of its own, which has its own version and which libraries may patch."""
    alias = ModuleType("triton")

    def attribute(name: str) -> Any:
        return _counterpart("triton.experimental") if name == "experimental" else getattr(tilepy, name)

    vars(alias).update(vars(tilepy), __name__="triton", __getattr__=attribute)
    return alias


def _inside(name: str, packages: Sequence[str] | set[str]) -> bool:
    return any(name == package or name.startswith(package + ".") for package in packages)


def _belongs(namespace: dict[str, Any], packages: Sequence[str] | set[str]) -> bool:
    """By name, or by file: a module that is run as a script or loaded by path can have any name."""
    names = namespace.get("__name__"), namespace.get("__package__")
    if any(isinstance(name, str) and _inside(name, packages) for name in names):
        return True
    file = namespace.get("__file__")
    folders = [folder for package in packages for folder in getattr(sys.modules.get(package), "__path__", ())]
    return isinstance(file, str) and any(os.path.abspath(file).startswith(os.path.join(f, "")) for f in folders)


def _modules_holding_triton(packages: Sequence[str]) -> list[str]:
    if "triton" not in sys.modules:
        return []
    real = {id(sys.modules.get(name)) for name in ("triton", "triton.language")} - {id(None)}
    modules = {name: vars(module) for name, module in list(sys.modules.items()) if type(module) is ModuleType}
    return sorted(
        name
        for name, namespace in modules.items()
        if (_inside(name, packages) if packages else not _inside(name, _KEEP_TRITON))
        and any(id(value) in real for value in list(namespace.values()))
        and not _belongs(namespace, _KEEP_TRITON)
    )


def _is_machinery(frame: FrameType) -> bool:
    """Whether the frame only imports on another's behalf, as importlib, pkgutil and mock.patch do."""
    name = str(frame.f_globals.get("__name__"))
    return name == __name__ or name.partition(".")[0] in sys.stdlib_module_names


def _askers(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame that asks for an import; then, while it is a module that other code loaded by path, that code."""
    found = False
    while frame:
        if not _is_machinery(frame):
            yield frame
            if frame.f_code.co_name != "<module>" or frame.f_globals.get("__name__") == "__main__":
                return
            found = True
        elif found and frame.f_code.co_name == "_find_and_load":
            return
        frame = frame.f_back


def _verdict(namespace: dict[str, Any]) -> bool | None:
    if _belongs(namespace, _KEEP_TRITON):
        return False
    return True if _belongs(namespace, _packages) else _loaded_for.get(str(namespace.get("__file__")))


def _gets_tilepy(name: str, importer: dict[str, Any] | None = None) -> bool:
    if name != "triton" and not name.startswith("triton."):
        return False
    frames = list(_askers(sys._getframe()))
    namespaces = [frame.f_globals for frame in frames]
    if importer and "__name__" in importer and not (namespaces and namespaces[0] is importer):
        namespaces = [importer]  # __import__ was called for another module, as torch.compile does when it traces one
    for namespace in namespaces:
        if (verdict := _verdict(namespace)) is not None:
            if namespace is not namespaces[0] and (file := namespaces[0].get("__file__")):
                _loaded_for[file] = verdict  # for the imports inside its functions
            return verdict
    return _everywhere


def _our_name(name: str) -> str:
    """Gluon is no part of tilepy's own interface."""
    return "tilepy" + name.removeprefix("triton").replace(".experimental", "._experimental", 1)


def _counterpart(name: str) -> ModuleType:
    assert _alias is not None
    if name == "triton":
        return _alias
    ours = _our_name(name)
    try:
        return importlib.import_module(ours)
    except ModuleNotFoundError as error:
        if not error.name or not _inside(ours, [error.name]):
            raise
        raise missing_module(".".join(name.split(".")[: error.name.count(".") + 1])) from None


def _hook_imports() -> None:
    statement, reload, find_spec = builtins.__import__, importlib.reload, importlib.util.find_spec
    bootstrap: Any = vars(importlib)["_bootstrap"]
    by_name = bootstrap._gcd_import  # what import_module calls, also where that was bound before this hook

    @wraps(statement)
    def import_statement(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        # C code, pickle's above all, passes an empty list and then reads sys.modules, which only the real Triton is in.
        if level or not isinstance(name, str) or fromlist == [] or not _gets_tilepy(name, globals):
            module = statement(name, globals, locals, fromlist, level)
            if name == "pytest":
                _hook_pytest(module)
            elif not level and isinstance(name, str) and name.startswith("torch"):
                _hook_torch()
            return module
        module = _counterpart(name)
        if not fromlist:
            return _alias
        statement(_our_name(name), None, None, fromlist)  # loads the submodules among them
        return module

    def import_by_name(name: str, package: str | None = None, level: int = 0) -> Any:
        whole = bootstrap._resolve_name(name, package, level) if level > 0 and package else name
        if isinstance(whole, str) and _gets_tilepy(whole):
            return _counterpart(whole)
        return by_name(name, package, level)

    @wraps(reload)
    def reload_others(module: ModuleType) -> ModuleType:
        """The alias has no code of its own to run again."""
        return module if module is _alias else reload(module)

    @wraps(find_spec)
    def find_usable_spec(name: str, package: str | None = None) -> ModuleSpec | None:
        """A library that asks for Gluon has another path, and must take it."""
        return None if name.startswith("triton.experimental") and _gets_tilepy(name) else find_spec(name, package)

    builtins.__import__ = import_statement
    importlib.util.find_spec = find_usable_spec
    importlib.reload = reload_others
    bootstrap._gcd_import = import_by_name
    meta_path: list[Any] = sys.meta_path
    meta_path.insert(0, _VersionFinder())
    meta_path.append(_AbsentTritonFinder())


def _hook_pytest(pytest: Any) -> None:
    """`pytest.importorskip` takes the module from sys.modules."""
    original = getattr(pytest, "importorskip", None)
    if original is None or getattr(original, "_serves_tilepy", False):
        return

    @wraps(original)
    def importorskip(modname: str, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not _gets_tilepy(modname):
            return original(modname, *args, **kwargs)
        try:
            return _counterpart(modname)
        except ModuleNotFoundError as error:
            pytest.skip(str(error), allow_module_level=True)

    vars(importorskip)["_serves_tilepy"] = True
    pytest.importorskip = importorskip


def _hook_torch() -> None:
    """`torch.library.wrap_triton` refuses all but Triton's own kernels."""
    original = getattr(sys.modules.get("torch.library"), "wrap_triton", None)
    if original is None or getattr(original, "_serves_tilepy", False):
        return

    def wrap_triton(triton_kernel: Any, /) -> Any:
        ours = isinstance(triton_kernel, tilepy.KernelInterface)
        return tilepy.traceable(triton_kernel) if ours else original(triton_kernel)

    wrap_triton.__doc__ = original.__doc__
    vars(wrap_triton)["_serves_tilepy"] = True
    for name in ("torch.library", "torch._library", "torch._library.triton"):
        vars(sys.modules[name])["wrap_triton"] = wrap_triton


class _AbsentTritonFinder:
    """Answers `importlib.util.find_spec("triton")` where Triton is not installed."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, None, origin=tilepy.__file__) if name == "triton" and _gets_tilepy(name) else None


class _VersionFinder:
    """Answers `importlib.metadata.version("triton")`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        return None

    def find_distributions(self, context: Any = None) -> list[Any]:
        if getattr(context, "name", None) != "triton" or not _gets_tilepy("triton"):
            return []
        from importlib.metadata import Distribution

        class Alias(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: triton\nVersion: {vars(_alias)['__version__']}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        return [Alias()]
