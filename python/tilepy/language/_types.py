"""The types of run-time values."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from math import prod as _prod
from typing import Any

from ._constexpr import _unwrap_if_constexpr

# name: (bits, mantissa bits, exponent bias)
_FLOATS = {
    "fp8e4b15": (8, 3, 15),
    "fp8e4nv": (8, 3, 7),
    "fp8e4b8": (8, 3, 8),
    "fp8e5": (8, 2, 15),
    "fp8e5b16": (8, 2, 16),
    "fp16": (16, 10, 15),
    "bf16": (16, 7, 127),
    "fp32": (32, 23, 127),
    "fp64": (64, 52, 1023),
}


def _is_one_of(*names: str) -> Callable[[dtype], bool]:
    return lambda self: self.name in names


class dtype:
    """An element type, such as `tl.float32`. It has `primitive_bitwidth`, `itemsize` and tests such as `is_int()`."""

    SINT_TYPES = ["int8", "int16", "int32", "int64"]
    UINT_TYPES = ["int1", "uint8", "uint16", "uint32", "uint64"]
    FP_TYPES = list(_FLOATS)
    STANDARD_FP_TYPES = ["fp16", "bf16", "fp32", "fp64"]
    OTHER_TYPES = ["void"]

    class SIGNEDNESS(enum.Enum):
        SIGNED = 0
        UNSIGNED = 1

    class KIND(enum.Enum):
        BOOLEAN = 0
        INTEGRAL = 1
        FLOATING = 2

    def __init__(self, name: str) -> None:
        self.name = self._code = name = _unwrap_if_constexpr(name)
        if name in _FLOATS:
            bits, self.fp_mantissa_width, self.exponent_bias = _FLOATS[name]
        elif self.is_int():
            bits = self.int_bitwidth = int(name.rpartition("t")[2])
            self.int_signedness = self.SIGNEDNESS(int(self.is_int_unsigned()))
            self._code = f"{'u' if self.is_int_unsigned() else 'i'}{bits}"
        elif name == "void":
            bits = 0
        else:
            raise ValueError(f"there is no type named {name!r}")
        self.primitive_bitwidth, self.itemsize = bits, bits // 8

    is_void, is_bool, is_int1 = _is_one_of("void"), _is_one_of("int1"), _is_one_of("int1")
    is_int8, is_int16, is_int32, is_int64 = map(_is_one_of, SINT_TYPES)
    is_uint8, is_uint16, is_uint32, is_uint64 = map(_is_one_of, UINT_TYPES[1:])
    is_fp8e4b15, is_fp8e4nv, is_fp8e4b8, is_fp8e5, is_fp8e5b16 = map(_is_one_of, FP_TYPES[:5])
    is_fp16, is_bf16, is_fp32, is_fp64 = map(_is_one_of, STANDARD_FP_TYPES)
    is_fp8 = _is_one_of(*FP_TYPES[:5])
    is_floating = _is_one_of(*FP_TYPES)
    is_standard_floating = _is_one_of(*STANDARD_FP_TYPES)
    is_int_signed = _is_one_of(*SINT_TYPES)
    is_int_unsigned = _is_one_of(*UINT_TYPES)
    is_int = _is_one_of(*SINT_TYPES, *UINT_TYPES)

    def is_ptr(self) -> bool:
        return False

    def is_block(self) -> bool:
        return False

    def is_const(self) -> bool:
        return False

    @staticmethod
    def is_dtype(type_str: str) -> bool:
        return type_str in dtype.SINT_TYPES + dtype.UINT_TYPES + dtype.FP_TYPES + dtype.OTHER_TYPES

    def kind(self) -> KIND:
        return self.KIND.BOOLEAN if self.is_bool() else self.KIND.INTEGRAL if self.is_int() else self.KIND.FLOATING

    def get_int_max_value(self) -> int:
        return (1 << (self.int_bitwidth - self.is_int_signed())) - 1

    def get_int_min_value(self) -> int:
        return -self.get_int_max_value() - 1 if self.is_int_signed() else 0

    @property
    def scalar(self) -> dtype:
        return self

    @property
    def cache_key_part(self) -> str:
        return self.name

    def codegen_name(self) -> str:
        return self.name.replace("fp", "float").replace("bf16", "bfloat16")

    def mangle(self) -> str:
        return self._code

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return element_ty

    def __eq__(self, other: object) -> bool:
        other = _unwrap_if_constexpr(other)
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"tilepy.language.{self.codegen_name()}" if type(self) is dtype else self.name


class pointer_type(dtype):
    """The type of a pointer to `element_ty`. Casting an int64 to it makes a pointer of an address."""

    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        element_ty = _unwrap_if_constexpr(element_ty)
        if not isinstance(element_ty, dtype):
            raise TypeError(f"a pointer points to a type such as tl.float32, not to {element_ty!r}")
        self.element_ty, self.address_space, self.const = element_ty, address_space, const
        self.name = f"{'const_' if const else ''}pointer<{element_ty}>"
        self._code = f"*{'k' if const else ''}{element_ty._code}"
        self.primitive_bitwidth, self.itemsize = 64, 8

    def is_ptr(self) -> bool:
        return True

    def is_const(self) -> bool:
        return self.const


class block_type(dtype):
    """The type of a tile, as `x.type` gives it: `element_ty` and `shape`."""

    def __init__(self, element_ty: dtype, shape: Iterable[int]) -> None:
        self.element_ty = element_ty
        self.shape = tuple(map(_unwrap_if_constexpr, shape))
        self.numel = _prod(self.shape)
        self.name = f"<{list(self.shape)}, {element_ty}>"
        self._code = element_ty._code  # as in `x.to(block_pointer.dtype.element_ty)`

    def is_block(self) -> bool:
        return True

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape

    def with_element_ty(self, element_ty: dtype) -> block_type:
        return block_type(element_ty, self.shape)

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    @property
    def nbytes(self) -> int:
        return self.numel * self.element_ty.itemsize


class tensor_descriptor_type:
    """The type of a tensor descriptor."""

    def __init__(self, block_type: block_type, *unused: object) -> None:
        self.block_type = block_type

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tensor_descriptor_type) and self.block_type == other.block_type

    def __hash__(self) -> int:
        return hash(self.block_type)

    def __repr__(self) -> str:
        return f"tensor_descriptor<{self.block_type}>"


class const:
    """As a parameter's annotation: the kernel only reads through this pointer."""


class PropagateNan(enum.Enum):
    """Whether `minimum`, `maximum` and `clamp` give NaN (`ALL`) or the other operand (`NONE`) when one is NaN."""

    NONE = 0
    ALL = 0xFFFF


void = dtype("void")
int1, uint8, uint16, uint32, uint64 = map(dtype, dtype.UINT_TYPES)
int8, int16, int32, int64 = map(dtype, dtype.SINT_TYPES)
float8e4b15, float8e4nv, float8e4b8, float8e5, float8e5b16, float16, bfloat16, float32, float64 = map(dtype, _FLOATS)
pi32_t = pointer_type(int32)


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    """The integer type with that many bits."""
    return dtype(f"{'int' if signed or bitwidth == 1 else 'uint'}{_unwrap_if_constexpr(bitwidth)}")


def str_to_ty(name: str, c: Any = None) -> dtype:
    """The type that a signature spells as "fp32", "i64" or "*kbf16"."""
    if name.startswith("*"):
        return pointer_type(str_to_ty(name[1:].removeprefix("k")), const=name.startswith("*k"))
    if name[0] in "iu" and name[1:].isdigit():
        return get_int_dtype(int(name[1:]), name[0] == "i")
    return dtype(name)
