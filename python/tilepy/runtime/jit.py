"""The decorators that make kernels."""

from __future__ import annotations

import ast
import copy
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial, update_wrapper
from types import FunctionType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload
from weakref import WeakSet

from .. import _arguments, _core, _source
from ..backends.compiler import GPUTarget, _name_of
from . import _hooks
from ._async_compile import active_mode
from ._parameters import KernelParam, parameters_of, with_declared_parameters
from ._stand_ins import MockTensor, TensorWrapper, reinterpret

if TYPE_CHECKING:
    import inspect

    from .._explorer import Exploration
    from ..compiler import CompiledKernel
    from ..compiler._build import Request

__all__ = [
    "ConstexprFunction",
    "JITFunction",
    "KernelInterface",
    "KernelParam",
    "MockTensor",
    "TensorWrapper",
    "compute_cache_key",
    "constexpr_function",
    "from_source",
    "jit",
    "reinterpret",
]
T = TypeVar("T")
_with_grid = _core.with_grid
_compiled_kernels: WeakSet[JITFunction[Any]] = WeakSet()
_warned: dict[Any, Any] = {}
_NOT_INTERPRETED = (
    "tilepy has no interpreter, so kernels that are given GPU tensors run on the GPU. Given host arrays, they run on "
    "the CPU; TILEPY_CHECK=1 finds accesses out of bounds and races on either"
)


def _forget_all() -> None:
    """Has every kernel specialized anew at its next launch."""
    for kernel in list(_compiled_kernels):
        kernel._dispatcher.forget()


def _run_while_tracing(function: T) -> T:
    """Has torch.compile call the function and take its result as a constant, as `assume_constant_result` does."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def _traced_as(replacement: Callable[..., Any]) -> Callable[[T], T]:
    """Has torch.compile trace another function in place of the decorated one, at no cost to other callers."""

    def decorate(function: T) -> T:
        vars(function)["_torchdynamo_inline"] = replacement
        return function

    return decorate


def _launcher_in_graph(self: Any, grid: Any) -> Callable[..., Any]:
    from .._frameworks.torch_graphs import launch

    return partial(launch, self, grid)


class KernelInterface(Generic[T]):
    """`kernel[grid](*args, **kwargs)` is `kernel.run(*args, grid=grid, warmup=False, **kwargs)`."""

    @_traced_as(_launcher_in_graph)
    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return _with_grid(self, grid)

    @_run_while_tracing
    def _answer_tracer(self, question: str, *details: Any) -> Any:
        """A method, since PyTorch passes no other object of ours to such a function."""
        from .._frameworks import replaying

        return getattr(replaying, question)(self, *details)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define run")

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        """Compiles without launching. A dtype stands for an aligned tensor."""
        return self.run(*map(MockTensor.wrap_dtype, args), grid=grid, warmup=True, **kwargs)

    def explore(self, *args: Any, target: GPUTarget | str | Iterable[Any] | None = None, **kwargs: Any) -> Exploration:
        """A page of what the compiler does to each line, for one target or several, and for each config.

        The arguments are those of `compile`, and nothing is launched. Notebooks show the page; `.save(path)` writes it.
        """
        from .._explorer import explore

        return explore(self, args, kwargs, target)


class JITFunction(_core.RunsKernel, KernelInterface[T]):
    """A function that is compiled when it is launched, or when a kernel calls it."""

    fn: Any

    def __init__(
        self,
        fn: Any,
        version: object = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[[Any], str] | None = None,
        launch_metadata: Callable[..., Any] | None = None,
    ) -> None:
        while isinstance(fn, JITFunction) or hasattr(fn, "__wrapped__"):
            fn = fn.fn if isinstance(fn, JITFunction) else fn.__wrapped__
        if not isinstance(fn, FunctionType) or fn.__code__.co_name == "<lambda>":
            raise TypeError(f"@jit takes a function that was defined with def, not {fn!r}")
        fn = with_declared_parameters(fn)
        self.fn: FunctionType = fn
        self.version, self.debug, self.noinline = version, debug, noinline
        self._repr, self.launch_metadata = repr, launch_metadata
        self.__name__, self.__qualname__, self.__doc__ = fn.__name__, fn.__qualname__, fn.__doc__
        self.__module__ = self.module = fn.__module__
        self.__globals__ = fn.__globals__
        self.do_not_specialize = list(do_not_specialize or ())
        self.do_not_specialize_on_alignment = list(do_not_specialize_on_alignment or ())
        self.params = parameters_of(fn, self.do_not_specialize, self.do_not_specialize_on_alignment)
        self.arg_names = [p.name for p in self.params]
        self.constexprs = [p.num for p in self.params if p.is_constexpr]
        self.pre_run_hooks: list[Callable[..., object]] = []
        self._sources = _source.capture(fn)
        self._found: tuple[ast.FunctionDef, _source.Source] | None = None
        self._dispatcher = self._new_dispatcher()

    def _new_dispatcher(self) -> _core.Dispatcher:
        parameters = tuple(p._for_dispatcher() for p in self.params)
        return _core.Dispatcher(self.__name__, parameters, self.fn.__code__.co_argcount, self.pre_run_hooks)

    def __repr__(self) -> str:
        return f"JITFunction({self.module}:{self.__qualname__})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(
            f"Cannot call @jit'd {self.__name__} outside of the scope of a kernel; "
            f"launch it as {self.__name__}[grid](...)"
        )

    def __reduce__(self) -> str:
        """Like a function, it is pickled by name and never copied."""
        return self.__qualname__

    def repr(self, specialization: object) -> str:
        return self._repr(specialization) if self._repr else self.__name__

    def is_gluon(self) -> bool:
        return False

    @property
    def device_caches(self) -> Mapping[int, tuple[Any, ...]]:
        """`device_caches[device][0]` holds the compiled kernels. `clear()` on either drops them."""
        from ._device_caches import DeviceCaches

        return DeviceCaches(self)

    def add_pre_run_hook(self, hook: Callable[..., object]) -> None:
        """`hook(*args, **kwargs)` is called before each launch."""
        self.pre_run_hooks.append(hook)

    def compile(self, *args: Any, target: GPUTarget | str | None = None, **kwargs: Any) -> CompiledKernel:
        """Compiles for a target such as "sm_90" with no device; by default, for where the launch would run.

        Arrays, `MockTensor`s or dtypes stand in for the tensors. Given arrays and a `grid`, it checks the guards as a
        launch would, and returns the variant that would run.
        """
        if target is None:
            return _core.RunsKernel.run(self, *self._with_mocks(args), warmup=True, **kwargs)  # type: ignore[no-any-return]
        return self._compile_for(_name_of(target), *self._with_mocks(args), **kwargs)  # type: ignore[no-any-return]

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        job = partial(self.run, *self._with_mocks(args), grid=grid, warmup=True, **kwargs)
        return mode._submit(job) if (mode := active_mode.get()) else job()

    def preload(self, specialization_data: str) -> Any:
        """`warmup` for the launch that a compile hook's `compile["specialization_data"]` records."""
        from ._preloading import launch_of

        return self.warmup(**launch_of(self, specialization_data))

    def _with_mocks(self, args: tuple[Any, ...]) -> list[Any]:
        return [value if at in self.constexprs else MockTensor.wrap_dtype(value) for at, value in enumerate(args)]

    def _specialize(
        self, key: bytes, constants: dict[Any, Any], target: str, simulated: bool, options: dict[str, int], warmup: bool
    ) -> CompiledKernel | None:
        """The dispatcher calls this for a key that is new, or whose kernel is stale. None drops the launch."""
        request = self._request_for(self._describe(key, constants), target, simulated, options)
        if _hooks.tell_of_compiling("jit_cache_hook", request, options, warmup):
            return None
        if not (simulated or request.on_cpu or warmup) and os.environ.get("TRITON_INTERPRET") == "1":
            warnings.warn_explicit(_NOT_INTERPRETED, RuntimeWarning, "TRITON_INTERPRET", 1, registry=_warned)
        kernel = self._build(request)
        _hooks.tell_of_compiling("jit_post_compile_hook", request, options, warmup)
        return kernel

    def _describe(self, key: bytes, constants: dict[Any, Any]) -> list[_arguments.Description]:
        descriptions = _arguments.describe(key, constants, len(self.params))
        for p, (kind, *rest) in zip(self.params, descriptions, strict=True):
            if p.is_const and kind == "value":
                descriptions[p.num] = kind, rest[0].replace("*", "*k"), rest[1]
        return descriptions

    def _build(self, request: Request) -> CompiledKernel:
        from ..compiler import CompiledKernel

        _compiled_kernels.add(self)
        return CompiledKernel(request)

    def _request_for(
        self, descriptions: list[_arguments.Description], target: str, simulated: bool, options: Mapping[str, Any]
    ) -> Request:
        from ..compiler._build import Options, Request, checked_options

        given = {name: value for name, value in options.items() if name in Options._fields and value is not None}
        chosen = checked_options({"debug": bool(self.debug)} | given, target)
        request = Request(
            self, self.__name__, tuple(descriptions), target, chosen, _core.disabled_features(), simulated
        )
        renames = self._repr or type(self).repr is not JITFunction.repr
        return request._replace(name=self._name_for(request)) if renames else request

    def _name_for(self, request: Request) -> str:
        from ..compiler.compiler import _source_of

        source = _source_of(request)
        constants = {self.arg_names[path[0]]: value for path, value in source.constants.items() if len(path) == 1}
        given = self.repr(SimpleNamespace(signature=source.signature, constants=constants))
        if not isinstance(given, str) or not (name := given.rpartition(".")[2]) or not name.isprintable():
            raise ValueError(f"the repr of {self.__name__} must return a name, not {given!r}")
        return name

    def _declared_as(self, descriptions: list[_arguments.Description]) -> JITFunction[T]:
        """A copy whose parameters have these types, so that launches take their arguments as the signature says."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), params=list(map(copy.copy, self.params)))
        for p, (kind, *rest) in zip(other.params, descriptions, strict=True):
            p._declare(rest[0] if kind == "value" else "" if kind == "one" else kind)
            p.do_not_specialize_on_alignment = kind == "value" and rest[1] < 16
        other._dispatcher = other._new_dispatcher()
        return other

    def _located(self) -> tuple[ast.FunctionDef, _source.Source]:
        self._found = self._found or _source.find(self.fn, self._sources)
        return self._found

    def _definition(self) -> tuple[ast.FunctionDef, str]:
        node, source = self._located()
        return node, source.name

    def get_capture_scope(self) -> dict[str, Any]:
        """The globals and the closure's variables, by name."""
        cells = zip(self.fn.__code__.co_freevars, self.fn.__closure__ or (), strict=True)
        return self.__globals__ | {name: cell.cell_contents for name, cell in cells}

    def parse(self) -> ast.Module:
        return ast.Module([copy.deepcopy(self._located()[0])], [])

    @property
    def src(self) -> str:
        """The definition's text, from `def` on."""
        node, source = self._located()
        lines = source.lines[node.lineno - 1 : node.end_lineno]
        return "".join(line.removeprefix(lines[0][: node.col_offset]) + "\n" for line in lines)

    @property
    def starting_line_number(self) -> int:
        return _source.first_line(self._located()[0])

    def _unsafe_update_src(self, new_src: str) -> None:
        """Replaces the body. Kernels that call this one are compiled again too."""
        source = _source.generated(new_src, self.__name__)
        node = next((n for n in ast.parse(new_src, source.name).body if isinstance(n, ast.FunctionDef)), None)
        if node is None:
            raise ValueError("the text defines no function")
        self._found = node, source
        _forget_all()

    @cached_property
    def signature(self) -> inspect.Signature:
        import inspect

        return inspect.signature(self.fn)

    @property
    def cache_key(self) -> str:
        """A digest of the source, and of the helpers and constants that it names."""
        from .._cache import digest_of

        parts, kernels = [], [self]
        for kernel in kernels:
            parts.append(kernel.src)
            for name in kernel.fn.__code__.co_names:
                value = kernel.__globals__.get(name)
                if isinstance(value, JITFunction) and value not in kernels:
                    kernels.append(value)
                elif isinstance(value, int | float | str) or type(value).__name__ == "constexpr":
                    parts.append(f"{name}={value!r}")
        return digest_of(*parts)


@overload
def jit(fn: T) -> JITFunction[T]: ...
@overload
def jit(fn: None = None, **options: Any) -> Callable[[T], JITFunction[T]]: ...
def jit(
    fn: Any = None,
    *,
    version: object = None,
    repr: Callable[[Any], str] | None = None,
    launch_metadata: Callable[..., Any] | None = None,
    do_not_specialize: Iterable[int | str] | None = None,
    do_not_specialize_on_alignment: Iterable[int | str] | None = None,
    debug: bool | None = None,
    noinline: bool | None = None,
    **unknown: Any,
) -> Any:
    """Makes a kernel of a function. Launch it as `kernel[grid](*args)`, or call it from another kernel.

    Code is specialized on whether each integer is 1, and on the power of two up to 16 that divides it or an address.
    `do_not_specialize` names the parameters for which neither is done; `do_not_specialize_on_alignment`, the second.
    `debug` turns asserts on. `repr(specialization)` names each compiled kernel, by its `signature` and `constants`.
    """
    if unknown:
        raise TypeError(f"jit() got an unexpected keyword argument {next(iter(unknown))!r}")
    decorate = partial(
        JITFunction,
        version=version,
        do_not_specialize=do_not_specialize,
        do_not_specialize_on_alignment=do_not_specialize_on_alignment,
        debug=debug,
        noinline=noinline,
        repr=repr,
        launch_metadata=launch_metadata,
    )
    return decorate if fn is None else decorate(fn)


def compute_cache_key(kernel_key_cache: object, specialization: Iterable[Any], options: Mapping[str, Any]) -> str:
    """Of what the binder in `device_caches` gave. Launches with equal keys run one compiled kernel."""

    def plain(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [*map(plain, value)]
        return value.cache_key if isinstance(value, JITFunction) else value

    return repr((plain(list(specialization)), sorted(options.items())))


def from_source(text: str, name: str, globals: Mapping[str, Any] | None = None) -> Any:
    """The kernel `name` that the text defines, with or without `@jit`.

    The text is run as a module whose globals start as a copy of `globals`, with `tilepy` and `tl` added if missing.
    """
    import textwrap

    from .. import language

    source = _source.generated(textwrap.dedent(text), name)
    scope = {"__name__": "tilepy_generated", "tilepy": sys.modules["tilepy"], "tl": language, **(globals or {})}
    scope.pop(name, None)
    scope[_source.GENERATED] = source
    exec(compile("\n".join(source.lines), source.name, "exec", dont_inherit=True), scope)
    if name not in scope:
        raise ValueError(f"the text does not define {name!r}")
    return scope[name] if isinstance(scope[name], KernelInterface) else JITFunction(scope[name])


class ConstexprFunction:
    """A Python function that kernels call at compile time, and that the host may call too."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        update_wrapper(self, fn)
        self.fn = fn

    def __get__(self, instance: object, owner: type | None = None) -> ConstexprFunction:
        return self if instance is None else ConstexprFunction(self.fn.__get__(instance, owner))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from ..language import constexpr

        def plain(value: object) -> object:
            return value.value if isinstance(value, constexpr) else value

        return self.fn(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})


def constexpr_function(fn: Callable[..., Any]) -> ConstexprFunction:
    """Lets kernels call a plain Python function on compile-time values."""
    return ConstexprFunction(fn)
