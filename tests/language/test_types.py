"""Result types and refusals are Triton's, as stored in triton_types.txt."""

from type_table import EXPRESSIONS, REFUSED, TYPES, result_types, stored_types

# Triton refuses these for some types, and most uses of 8-bit floats. docs/language.md says what they mean here.
ALLOWED_HERE = {
    "not x",
    "x and x",
    "x or m",
    "tl.join(x, 1)",
    "x.to(tl.float8e5)",
    "tl.dot(x, x, z(tl.int32))",
    "tl.dot(x, x, z(tl.float64))",
    "tl.make_tensor_descriptor(p, [n], [1], [32]).load([0])",
    "libdevice.pow(x, 2.0)",
}
# For some types these pass Triton's front end, and fail in a later stage.
REFUSED_LATER = {"tl.fma(x, x, x)", "tl.dot(x, x, z(tl.float32))", "at.to(x.dtype)", "tl.load(at, x)"}


def is_expected(expression, code, theirs, ours):
    if theirs == REFUSED and (code.startswith("fp8") or expression in ALLOWED_HERE):
        return True
    return ours == theirs or (ours == REFUSED and expression in REFUSED_LATER)


def test_types_and_refusals_agree_with_triton():
    stored, found = stored_types(), result_types("tilepy")
    assert list(stored) == list(dict.fromkeys(EXPRESSIONS))
    cases = [(text, *case) for text in stored for case in zip(TYPES, stored[text], found[text], strict=True)]
    assert [case for case in cases if not is_expected(*case)] == []
