"""From compiled kernels to the data that both kinds of export hold. docs/export.md describes it."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from .. import _core
from .._arguments import Description
from ..compiler import CompiledKernel
from ..compiler._build import Built, Request, build
from . import plans

MUST_BE_ONE = 0
GUARD_FAILED = 1  # stands for every guard's feature, as those are numbered anew in each version


def _leaves(name: str, description: Description) -> Iterator[tuple[str, Description]]:
    match description:
        case ("tuple", _, items):
            for at, item in enumerate(items):
                yield from _leaves(f"{name}_{at}", item)
        case ("descriptor", base, shape, strides, *fixed):
            yield name, base
            yield from _leaves(f"{name}_shape", ("tuple", tuple, shape))
            yield from _leaves(f"{name}_stride", ("tuple", tuple, strides))
            yield f"{name}_block", ("constexpr", tuple(fixed))
        case _:
            yield name, description


def _interface(request: Request) -> tuple[list[tuple[str, str]], dict[str, str], list[int]]:
    """The run-time arguments with their types, the compile-time values as text, and what must divide each argument."""
    named = zip(request.function.arg_names, request.arguments, strict=True)
    leaves = [leaf for name, description in named for leaf in _leaves(name, description)]
    run_time = [(name, given) for name, given in leaves if given[0] != "constexpr"]
    return (
        [(name, given[1].replace("*k", "*")) for name, given in run_time],
        {name: repr(given[1]) for name, given in leaves if given[0] == "constexpr"},
        [MUST_BE_ONE if given[0] == "one" else given[2] for _, given in run_time],
    )


def _variants(request: Request) -> Iterator[tuple[Built, dict[str, Any]]]:
    """The fastest first; then without each feature that has guards; and so on without them all, until none is left."""

    def without(features: int) -> tuple[Built, dict[str, Any]]:
        built = build(request._replace(changes=features))
        return built, plans.unpacked(built.outputs["plan"])

    disabled = _core.disabled_features()
    while True:
        built, plan = without(disabled)
        yield built, plan
        guarded = sorted({feature for feature, *_ in plan["guards"]}, reverse=True)
        if not guarded:
            return
        if not any(feature & ~disabled for feature in guarded):
            raise SystemError(f"{request.function.__name__} has guards for features that are switched off")
        if len(guarded) > 1:
            yield from (without(disabled | feature) for feature in guarded)
        disabled = reduce(operator.or_, guarded, disabled)


def _specialization(request: Request, multiples: list[int], images: dict[str, bytes]) -> dict[str, Any]:
    variants: list[dict[str, Any]] = []
    for built, plan in _variants(request):
        code, outputs = built.code(), built.outputs
        images[f"{code.digest}.ptx"] = code.ptx.encode()
        if code.cubin:
            images[f"{code.digest}.cubin"] = code.cubin
        guards = [(GUARD_FAILED, *guard[1:]) for guard in plan["guards"]]
        lasting = {"guards": guards, "dependent": bool(outputs["dependent"])}
        variant = {"image": code.digest, "symbol": code.symbol, "plan": plan | lasting}
        variants += [variant] if variant not in variants else []
    return {
        "target": request.target,
        "multiples": multiples,
        "cooperative": request.options.launch_cooperative_grid,
        "reads_addresses": bool(outputs["reads_addresses"]),
        "variants": variants,
    }


def _precedence(specialization: dict[str, Any]) -> tuple[int, int, int]:
    """Later GPUs first, and then the code that assumes most."""
    multiples = specialization["multiples"]
    return -int(specialization["target"][3:]), -multiples.count(MUST_BE_ONE), -math.prod(filter(None, multiples))


def function_of(
    name: str, kernels: Sequence[CompiledKernel], targets: Sequence[str] | None, images: dict[str, bytes]
) -> dict[str, Any]:
    """Adds the code to `images`, by file name."""
    parameters, constants, _ = _interface(kernels[0]._request)
    specializations = {}
    for kernel in kernels:
        own_parameters, own_constants, multiples = _interface(kernel._request)
        if (own_parameters, own_constants) != (parameters, constants):
            raise ValueError(f"the kernels named {name!r} differ in types or compile-time values; name them apart")
        for target in targets or [kernel._request.target]:
            if not target.startswith("sm_"):
                raise ValueError(f"only code for NVIDIA's GPUs can be exported, not for {target!r}; name the targets")
            if (key := (target, repr(multiples))) not in specializations:
                request = kernel._request._replace(target=target, simulated=False)
                specializations[key] = _specialization(request, multiples, images)
    ordered = sorted(specializations.values(), key=_precedence)
    return {"parameters": parameters, "constants": constants, "specializations": ordered}
