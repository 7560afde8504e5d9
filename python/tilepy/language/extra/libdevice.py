"""NVIDIA's math library. Each function takes the types that libdevice has it for; a number adapts to the others."""

from __future__ import annotations

from typing import Any

from ...runtime.jit import JITFunction
from .._declare import Tile
from .._foreign import extern_elementwise
from .._types import dtype, float32, float64, int1, int32, int64, uint32, uint64

_TYPES = {"f": float32, "d": float64, "i": int32, "u": uint32, "l": int64, "w": uint64}
_OVERLOADS: dict[str, dict[tuple[dtype, ...], tuple[str, dtype]]] = {}
_TESTS = {"isnan", "isinf", "finitef", "isfinited"}  # libdevice's int becomes an int1


def _declare(name: str, *overloads: str) -> None:
    """An overload is written "symbol:arguments>result", with a letter of _TYPES for each type."""
    for overload in overloads:
        symbol, arguments, result = overload.replace(">", ":").split(":")
        _OVERLOADS.setdefault(name, {})[tuple(_TYPES[t] for t in arguments)] = f"__nv_{symbol}", _TYPES[result]


def _declare_floats(names: str, types: str) -> None:
    """Functions with C's naming: `sinf` for float32 and `sin` for float64."""
    for name in names.split():
        _declare(name, f"{name}f:{types}", f"{name}:{types.replace('f', 'd')}")


def _declare_rounded(mode: str) -> None:
    for name, arguments in {"add": "ff", "sub": "ff", "mul": "ff", "div": "ff", "rcp": "f", "sqrt": "f"}.items():
        _declare(f"{name}_{mode}", f"f{name}_{mode}:{arguments}>f", f"d{name}_{mode}:{'d' * len(arguments)}>d")
    _declare(f"fma_{mode}", f"fmaf_{mode}:fff>f", f"fma_{mode}:ddd>d")
    _declare(f"double2float_{mode}", f"double2float_{mode}:d>f")
    # As in Triton, a conversion to an unsigned integer gives the signed type with those bits.
    for whole, own, result in [("int", "i", "i"), ("uint", "u", "i"), ("ll", "l", "l"), ("ull", "w", "l")]:
        for real in ("float", "double"):
            _declare(f"{real}2{whole}_{mode}", f"{real}2{whole}_{mode}:{real[0]}>{result}")
            if mode == "rn" or real == "float" or result == "l":
                _declare(f"{whole}2{real}_{mode}", f"{whole}2{real}_{mode}:{own}>{real[0]}")


_declare_floats(
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf erfc erfcinv erfcx "
    "erfinv exp exp10 exp2 expm1 floor j0 j1 lgamma log log10 log1p log2 logb nearbyint normcdf normcdfinv rcbrt rint "
    "round rsqrt sin sinh sinpi sqrt tan tanh tgamma trunc y0 y1",
    "f>f",
)
_declare_floats("atan2 copysign fdim fmod hypot nextafter pow remainder rhypot", "ff>f")
_declare_floats("fma norm3d rnorm3d", "fff>f")
_declare_floats("norm4d rnorm4d", "ffff>f")
_declare_floats("ldexp scalbn", "fi>f")
_declare_floats("jn yn", "if>f")
_declare_floats("llrint llround", "f>l")
_declare_floats("ilogb", "f>i")
for _mode in ("rn", "rz", "rd", "ru"):
    _declare_rounded(_mode)
for _name in ("cos", "sin", "tan", "tanh", "exp", "exp10", "log", "log2", "log10"):
    _declare(f"fast_{_name}f", f"fast_{_name}f:f>f")
for _line in """
    abs abs:i>i llabs:l>l fabsf:f>f fabs:d>d
    brev brev:i>i brevll:l>l
    byte_perm byte_perm:iii>i
    clz clz:i>i clzll:l>i
    double2hiint double2hiint:d>i
    double2loint double2loint:d>i
    double_as_longlong double_as_longlong:d>l
    fast_dividef fast_fdividef:ff>f
    fast_powf fast_powf:ff>f
    ffs ffs:i>i ffsll:l>i
    finitef finitef:f>i
    float_as_int float_as_int:f>i
    float_as_uint float_as_uint:f>i
    hadd hadd:ii>i uhadd:uu>u
    hiloint2double hiloint2double:ii>d
    int_as_float int_as_float:i>f
    isfinited isfinited:d>i
    isinf isinff:f>i isinfd:d>i
    isnan isnanf:f>i isnand:d>i
    longlong_as_double longlong_as_double:l>d
    mul24 mul24:ii>i umul24:uu>u
    mulhi mulhi:ii>i umulhi:uu>u mul64hi:ll>l umul64hi:ww>w
    popc popc:i>i popcll:l>i
    pow powif:fi>f powi:di>d
    rcp64h rcp64h:d>d
    rhadd rhadd:ii>i urhadd:uu>u
    rsqrt_rn frsqrt_rn:f>f
    sad sad:iiu>i usad:uuu>u
    saturatef saturatef:f>f
    signbit signbitf:f>i signbitd:d>i
    uint_as_float uint_as_float:u>f
""".strip().splitlines():
    _declare(*_line.split())

__all__ = sorted(_OVERLOADS)


def __getattr__(name: str) -> Any:
    if name not in _OVERLOADS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    overloads, is_test = _OVERLOADS[name], name in _TESTS

    def function(*args: Tile) -> Tile:
        result = extern_elementwise("", "", args, overloads, True)
        return result.to(int1) if is_test else result

    function.__name__ = function.__qualname__ = f"libdevice.{name}"
    function.__doc__ = "\n".join(
        f"{symbol}({', '.join(map(str, types))}) -> {result}" for types, (symbol, result) in overloads.items()
    )
    return globals().setdefault(name, JITFunction(function))


def __dir__() -> list[str]:
    return __all__
