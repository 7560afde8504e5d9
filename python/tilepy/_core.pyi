"""The extension: csrc/launcher."""

from collections.abc import Callable
from typing import Any

BUILD_ID: str
# Names, in the order of the C enumerations; the first four with spaces between, and the next with commas.
ELEMENTS: str
KINDS: str
TAGS: str
SCALARS: str
PLAN_OPS: str
FEATURES: tuple[str, ...]
PARAMETER_CONSTEXPR: int
PARAMETER_ANY_VALUE: int
PARAMETER_ANY_ALIGNMENT: int
PARAMETER_POINTER: int

class UnknownKeywordError(TypeError, KeyError): ...

class RunsKernel:
    def run(self, *args: Any, **kwargs: Any) -> Any: ...
    def _compile_for(self, target: str, /, *args: Any, **kwargs: Any) -> Any: ...
    def _key_for(self, *args: Any, **kwargs: Any) -> tuple[bytes, dict[Any, Any]]: ...

class RunsTuner:
    def run(self, *args: Any, **kwargs: Any) -> Any: ...

class RunsHeuristics:
    def run(self, *args: Any, **kwargs: Any) -> Any: ...

class Dispatcher:
    def __init__(
        self, name: str, parameters: tuple[tuple[Any, ...], ...], positional_count: int, hooks: list[Any], /
    ) -> None: ...
    def forget(self) -> None: ...
    def programs(self) -> dict[bytes, Any]: ...

class Program:
    def __init__(
        self,
        code: object,  # or None, and then `_code` gives it
        plan: bytes,
        parameter_count: int,
        dependencies: tuple[tuple[Any, str | None, object], ...],
        cooperative: bool,
        dependent: bool,
        reads_addresses: bool,
        narrow: int,
        /,
    ) -> None: ...
    def __getitem__(self, grid: Any) -> Callable[..., Any]: ...
    def _plan_summary(self) -> dict[str, Any]: ...

def opt(
    text: str,
    passes: list[str],
    target: str = "sm_90",
    num_warps: int = 4,
    num_stages: int = 3,
    locations: bool = False,
) -> str: ...
def staging(text: str, target: str, /) -> tuple[Any, ...]: ...
def pass_names() -> list[str]: ...
def targets() -> dict[str, int]: ...  # each with its bytes of shared memory
def cpu_facts() -> tuple[str, list[str], int]: ...  # the target in use, all that run here, and the threads
def disabled_features() -> int: ...
def optimize(
    function: object, arguments: tuple[Any, ...], dependencies: list[Any], target: str, changes: int, **options: Any
) -> tuple[object, dict[str, Any]]: ...
def usage(function: object, arguments: tuple[Any, ...], /) -> bytes: ...
def with_grid(kernel: object, grid: object, /) -> Callable[..., Any]: ...
def xla_handler(on_gpu: bool, /) -> object: ...
def standalone_text() -> str: ...
def emit(compilation: object, /) -> tuple[str, str, str, bytes, str, int, int]: ...
def launch_count() -> int: ...
def can_borrow(table: object, /) -> bool: ...

# address, element, device type, device, the least and the past-last offset in bytes, writable
def dlpack_read(capsule: object, /) -> tuple[int, int, int, int, int, int, bool]: ...
def dlpack_export(
    owner: object, address: int, element: int, device: int, shape: tuple[int, ...], versioned: bool, /
) -> object: ...
def cuda_call(device: int | None, symbol: str, /, *args: int | bytearray) -> None: ...
def cuda_load(program: Program, device: int, /) -> int: ...
def simulate(
    text: str,
    grid: tuple[int, int, int],
    threads: int,
    cluster: int,
    shared_bytes: int,
    parameters: tuple[bytes, ...],
    spans: list[tuple[str, int, int, bool]],
    seed: int,
    early: bool,
    amd_processor: str | None = None,  # with it, the text is LLVM IR and not PTX
    /,
) -> None: ...
