"""The compiled kernel, and compiling from a signature."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from .. import _arguments, _cache, _core, _cuda, _dtypes, _hip, _tools
from ..backends.compiler import GPUTarget, _name_of, _target_named
from ..runtime._hooks import LazyDict, launch_facts
from ._build import Request, build, fuses_by_default

__all__ = ["ASTSource", "CompiledKernel", "LazyDict", "compile"]

_FUNCTION_LOCAL_BYTES, _FUNCTION_REGISTERS = 3, 4  # CUfunction_attribute
_warned: dict[Any, Any] = {}


class KernelMetadata(NamedTuple):
    name: str
    hash: str
    target: GPUTarget
    num_warps: int
    num_stages: int
    num_ctas: int
    maxnreg: int | None
    enable_fp_fusion: bool
    launch_cooperative_grid: bool
    launch_pdl: bool
    debug: bool
    shared: int  # bytes for a block
    threads: int  # in a block, with any warps that the compiler added
    cluster: int  # blocks in a cluster
    spread: int  # blocks that run one program
    persistent: bool
    guards: int  # checks of the arguments before each launch
    tensor_maps: int
    disabled: tuple[str, ...]  # optimisations that TILEPY_DISABLE or a failed guard switched off
    warp_size: int = 32
    global_scratch_size: int = 0
    global_scratch_align: int = 1
    waves_per_eu: int = 0
    matrix_instr_nonkdim: int = 0
    kpack: int = 0


class Remark(NamedTuple):
    """What a line of the kernel got, or why a faster path was refused."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.text}" if self.file else self.text


class _Stages(dict[str, Any]):
    """Makes the cubin and the SASS when they are first asked for."""

    assembled: Callable[[], _cache.Code]

    def __missing__(self, stage: str) -> Any:
        cubin = self.assembled().cubin if stage in ("cubin", "sass") else None
        if not cubin:
            raise KeyError(stage if cubin is None else f"there is no {stage}, as no ptxas was found")
        self[stage] = cubin if stage == "cubin" else _tools.disassemble(cubin)
        return self[stage]


class _AmdStages(dict[str, Any]):
    """Makes the listing, which takes another run of LLVM's code generator, when it is first asked for."""

    makers: dict[str, Callable[[], Any]]

    def __missing__(self, stage: str) -> Any:
        self[stage] = self.makers[stage]()
        return self[stage]

    def __contains__(self, stage: object) -> bool:
        return stage in self.makers or super().__contains__(stage)


class CompiledKernel(_core.Program):
    """One specialization of a kernel, compiled for one target.

    `asm` holds the stages "ttir", "ttgir", "llir", "ptx", "cubin" and "sass"; for an AMD GPU, the first three, "amdgcn"
    and "hsaco"; for the CPU, the first three and "o", the object file. `kernel[grid](*arguments)` launches it
    again with the same compile-time values and options.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self.hash, pending, outputs, dependencies = build(request)
        self._outputs, self._pending = outputs, [pending]
        self._emitted: _cache.Code | None = None
        super().__init__(
            None,
            outputs.pop("plan"),
            outputs["parameter_count"],
            dependencies,
            request.options.launch_cooperative_grid,
            outputs["dependent"],
            outputs["reads_addresses"],
            sum(1 << root for root in outputs["narrow"]),
        )
        self.name: str = request.name
        self.function: int | None = None
        self._variants: dict[int, CompiledKernel] = {}

    def __repr__(self) -> str:
        return f"<CompiledKernel {self.name} for {self._request.target}>"

    def _repr_html_(self) -> str:
        from .._explorer.summary import summary

        return summary(self)

    @property
    def _code(self) -> _cache.Code:
        """It is emitted only when it is needed, since the guards may send every launch to a variant."""
        if self._emitted is None:
            try:
                pending = self._pending.pop()
            except IndexError:
                again = build(self._request)
                if again.outputs["ttgir"] != self._outputs["ttgir"]:
                    raise RuntimeError(f"{self.name} has changed since it was first compiled") from None
                pending = again.code
            self._emitted = pending()
        return self._emitted

    def _variant(self, changes: int) -> CompiledKernel:
        """The kernel to launch when the guards of these features fail."""
        self._pending.clear()  # it holds all the compiler's memory
        if changes not in self._variants:
            if not changes & ~self._request.changes:
                raise SystemError(f"{self.name} has guards for features that are switched off")
            self._variants[changes] = CompiledKernel(self._request._replace(changes=self._request.changes | changes))
        return self._variants[changes]

    @cached_property
    def _assembled(self) -> _cache.Code:
        if self._code.cubin or not self._request.simulated:
            return self._code
        return build(self._request._replace(simulated=False)).code()

    @cached_property
    def asm(self) -> dict[str, Any]:
        code = self._code
        if self._request.on_cpu:
            return {"ttir": self._outputs["ttir"], "ttgir": self._outputs["ttgir"], "llir": code.llir, "o": code.cubin}
        if self._request.on_amd:
            made = _AmdStages(ttir=self._outputs["ttir"], ttgir=self._outputs["ttgir"], llir=code.llir)
            listing = self._request._replace(simulated=False, listing=True)
            made.makers = {"amdgcn": lambda: build(listing).code().ptx, "hsaco": lambda: self._assembled.cubin}
            if code.cubin:
                made["hsaco"] = code.cubin
            return made
        stages = _Stages(ttir=self._outputs["ttir"], ttgir=self._outputs["ttgir"], llir=code.llir, ptx=code.ptx)
        stages.assembled = lambda: self._assembled
        if code.cubin:
            stages["cubin"] = code.cubin
        return stages

    @cached_property
    def src(self) -> ASTSource:
        """The function, types and constants that were compiled."""
        return _source_of(self._request)

    @property
    def kernel(self) -> bytes:
        return self._assembled.cubin

    @property
    def _assembler_log(self) -> str:
        return self._assembled.log

    @cached_property
    def metadata(self) -> KernelMetadata:
        request = self._request
        fields = request.options._asdict() | self._plan_summary()
        fields["maxnreg"] = request.options.maxnreg or None
        disabled = tuple(name for bit, name in enumerate(_core.FEATURES) if request.changes >> bit & 1)
        target = _target_named(request.target)
        return KernelMetadata(
            self._code.symbol, self.hash, target, disabled=disabled, warp_size=target.warp_size, **fields
        )

    @cached_property
    def remarks(self) -> list[Remark]:
        found = [
            Remark(at[0][0], at[0][2], text) if at else Remark("", 0, text) for at, text in self._outputs["remarks"]
        ]
        if spilled := self._code.spill_bytes:
            code = self._request.function.fn.__code__
            text = f"kernel: each thread has {self._code.registers} registers and spills {spilled} bytes"
            found.append(Remark(code.co_filename, code.co_firstlineno, f"{text}; smaller tiles or more warps may help"))
        return found

    def _usage(self, assembled: int, attribute: int) -> int:
        """Without ptxas only the driver knows, once it has loaded the code."""
        if self._assembled.cubin or self._request.simulated:
            return assembled
        device = _cuda.current_device()
        return _cuda.ask(device, "cuFuncGetAttribute", attribute, _core.cuda_load(self, device))

    @property
    def n_regs(self) -> int:
        """Registers for each thread."""
        return self._usage(self._assembled.registers, _FUNCTION_REGISTERS)

    @property
    def n_spills(self) -> int:
        """32-bit words that each thread spills."""
        return -(-self._usage(self._assembled.spill_bytes, _FUNCTION_LOCAL_BYTES) // 4)

    def _init_handles(self) -> None:
        """Loads the code on the current device, which a launch otherwise does."""
        if not (self._request.simulated or self._request.on_cpu):
            load, api = (_core.hip_load, _hip) if self._request.on_amd else (_core.cuda_load, _cuda)
            self.function = load(self, api.current_device())

    @cached_property
    def _owners(self) -> list[str]:
        return _arguments.owners(self._request.function.arg_names, self._request.arguments)

    def _names_with(self, flags: bytes) -> set[str]:
        return {name for name, flag in zip(self._owners, flags, strict=False) if flag}

    def _warn_of_narrow_offsets(self, roots: int) -> None:
        for root, frames in self._outputs["narrow"].items():
            if roots >> root & 1 and frames:
                file, _, line, *_ = frames[0]
                message = (
                    f"{self.name}(): '{self._owners[root]}' spans more than 2**31 elements, but its offsets are worked "
                    "out in 32 bits and may wrap. Convert the program id or index with .to(tl.int64) before multiplying"
                )
                warnings.warn_explicit(message, RuntimeWarning, file, line, registry=_warned)

    @property
    def _read(self) -> set[str]:
        return self._names_with(self._outputs["read"])

    @property
    def _written(self) -> set[str]:
        return self._names_with(self._outputs["written"])

    @cached_property
    def _recipe(self) -> tuple[Any, tuple[str, ...], tuple[Any, ...], bytes]:
        """See csrc/launcher/relaunch.h."""
        kernel, options = self._request.function, self._request.options
        described = zip(kernel.params, self._request.arguments, strict=True)
        entries = [(p.name, given[1], "c") if p.is_constexpr else (p.name, None, "a") for p, given in described]
        defaults = options._field_defaults | {"enable_fp_fusion": fuses_by_default()}
        entries += [
            (name, value, "o")
            for name, value in options._asdict().items()
            if value != defaults[name] and name not in kernel.arg_names
        ]
        names, values, roles = zip(*entries, strict=True) if entries else ((), (), ())
        return kernel, names, values, "".join(roles).encode()

    packed_metadata = None

    def launch_metadata(self, grid: Any, stream: object, *args: Any) -> LazyDict:
        """What the launch hooks would be given."""
        return launch_facts(self, grid, stream, args)

    def run(self, x: int, y: int, z: int, stream: object, /, *rest: Any) -> None:
        """Triton's raw launcher: the grid and the stream, five values that are ignored, and then the arguments."""
        self[x, y, z](*rest[5:], stream=stream)


class ASTSource:
    """A kernel with the type of each parameter by name ("*fp32", "i32", "i32=1", "constexpr"), for `compile`.

    `constexprs` and `attrs` are keyed by name, index or (index,). An attribute is `["tt.divisibility", 16]`.
    """

    def __init__(
        self,
        fn: Any,
        signature: Mapping[str, Any],
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[Any, Any] | None = None,
    ) -> None:
        self.fn, self.name, self.signature = fn, fn.__name__, signature
        for name in signature:
            if name not in fn.arg_names:
                raise TypeError(f"the signature names {name!r}, which is not a parameter of {self.name}")
        self.constants = {self._path(key): value for key, value in (constexprs or {}).items()}
        self.attrs = {self._path(key): value for key, value in (attrs or {}).items()}

    def _path(self, key: str | int | tuple[int, ...]) -> tuple[int, ...]:
        if isinstance(key, str) and key not in self.fn.arg_names:
            raise TypeError(f"{key!r} is not a parameter of {self.name}")
        return key if isinstance(key, tuple) else (self.fn.arg_names.index(key) if isinstance(key, str) else key,)

    def hash(self) -> str:
        constants = sorted((path, getattr(value, "cache_key", repr(value))) for path, value in self.constants.items())
        return _cache.digest_of(self.fn.cache_key, repr((sorted(self.signature.items()), constants, self.attrs)))

    def _multiple(self, path: tuple[int, ...]) -> int:
        return min(dict(self.attrs.get(path, ())).get("tt.divisibility", 1), 16)

    def _describe(self, path: tuple[int, ...], kind: Any) -> _arguments.Description:
        if path in self.constants:
            value = self.constants[path]
            return "constexpr", value.value if type(value).__name__ == "constexpr" else value
        if isinstance(kind, tuple):
            items = tuple(self._describe((*path, at), item) for at, item in enumerate(kind))
            return "tuple", type(kind) if hasattr(kind, "_fields") else tuple, items
        name = self.fn.arg_names[path[0]]
        if kind in (None, "constexpr"):
            if not self.fn.params[path[0]].has_default:
                raise TypeError(f"{self.name}(): {name!r} has neither a type in the signature nor a constant value")
            return "constexpr", self.fn.params[path[0]].default
        if kind.endswith("=1") and (element := _dtypes.element_named(kind[:-2])) is not None:
            return "one", _dtypes.NAMES[element]
        text, _, block = kind.removeprefix("tensordesc<").partition("[")
        prefix = "*k" if text.startswith("*k") else "*" if text.startswith("*") else ""
        element = _dtypes.element_named(text.removeprefix(prefix))
        if element is None:
            raise TypeError(f"{self.name}(): the type of {name!r}, {kind!r}, is unknown")
        if block:
            sizes = tuple(map(int, block.partition("]")[0].split(",")))
            shape = (("value", "i32", 1),) * len(sizes)
            strides = (("value", "i64", 16 // _dtypes.size_of(element)),) * (len(sizes) - 1) + (("one", "i64"),)
            return "descriptor", ("value", "*" + _dtypes.NAMES[element], 16), shape, strides, sizes, "zero"
        multiple = max(self._multiple(path), _dtypes.size_of(element) if prefix else 1)
        return "value", prefix + _dtypes.NAMES[element], multiple


def _source_of(request: Request, least_multiple: int = 16) -> ASTSource:
    """The opposite of `ASTSource._describe`. As in Triton, an integer that is 1 counts as a constant."""
    constants, attrs = {}, {}

    def kind_of(path: tuple[int, ...], description: _arguments.Description) -> Any:
        form, first, *rest = description
        if form == "tuple":
            items = [kind_of((*path, at), item) for at, item in enumerate(rest[0])]
            return first(*items) if hasattr(first, "_fields") else tuple(items)
        if form == "descriptor":
            return f"tensordesc<{first[1].removeprefix('*')}{list(rest[2])}>"
        if form == "value":
            attrs[path] = [["tt.divisibility", rest[0]]] * (rest[0] >= least_multiple)
            return first
        constants[path] = 1 if form == "one" else first
        return "constexpr"

    described = enumerate(zip(request.function.arg_names, request.arguments, strict=True))
    return ASTSource(
        request.function, {name: kind_of((at,), given) for at, (name, given) in described}, constants, attrs
    )


def compile(
    src: ASTSource, target: GPUTarget | str | None = None, options: Mapping[str, Any] | None = None
) -> CompiledKernel:
    """Compiles for the target, or for the current device. `options` are those of a launch, such as `num_warps`."""
    from ..runtime.driver import driver

    if not isinstance(src, ASTSource):
        raise TypeError(f"compile takes an ASTSource, not {type(src).__name__}; `tilepy opt` reads IR text")
    descriptions = [src._describe((at,), src.signature.get(name)) for at, name in enumerate(src.fn.arg_names)]
    name = _name_of(target or driver.active.get_current_target())
    function = src.fn._declared_as(descriptions)
    kernel: CompiledKernel = function._build(function._request_for(descriptions, name, False, options or {}))
    _ = kernel._code
    return kernel
