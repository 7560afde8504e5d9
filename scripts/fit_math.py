"""Fits the polynomials of csrc/lower/{math,trigonometry}.c, and writes csrc/lower/coefficients.h. Needs mpmath."""

from collections.abc import Callable
from pathlib import Path

import mpmath as mp

mp.mp.dps = 70
Function = Callable[[mp.mpf], mp.mpf]


def fit(function: Function, weight: Function, low: float, high: float, count: int) -> tuple[list[float], float]:
    """Weighted least squares on Chebyshev nodes, which is close to minimax. Returns coefficients and the error."""
    nodes = 4 * count
    xs = [(low + high) / 2 + (high - low) / 2 * mp.cospi(mp.mpf(2 * i + 1) / (2 * nodes)) for i in range(nodes)]
    rows = mp.matrix([[weight(x) * x**k for k in range(count)] for x in xs])
    targets = mp.matrix([weight(x) * function(x) for x in xs])
    solution = mp.lu_solve(rows.T * rows, rows.T * targets)
    return [float(c) for c in solution], float(mp.norm(rows * solution - targets, mp.inf))


# name: (meaning, function, weight that makes its error the result's relative error, interval and count for f32 and f64)
FITS = {
    "exp": ("(exp(x) - 1 - x) / x^2", lambda x: (mp.expm1(x) - x) / x**2, lambda x: x**2, None, (-0.35, 0.35, 10)),
    "log": ("(log(1 + x) - x) / x^2", lambda x: (mp.log1p(x) - x) / x**2, abs, (-0.293, 0.415, 8), None),
    "atanh": (
        "(2 atanh(s) / s - 2) / x, where x = s^2",
        lambda x: (2 * mp.atanh(mp.sqrt(x)) / mp.sqrt(x) - 2) / x,
        abs,
        None,
        (0, 0.0295, 7),
    ),
    "sin": (
        "(sin(r) / r - 1) / x, where x = r^2",
        lambda x: (mp.sinc(mp.sqrt(x)) - 1) / x,
        abs,
        (0, 0.63, 3),
        (0, 0.62, 6),
    ),
    "cos": ("(cos(r) - 1) / x, where x = r^2", lambda x: (mp.cos(mp.sqrt(x)) - 1) / x, abs, (0, 0.63, 4), (0, 0.62, 7)),
    "erf": (
        "erf(r) / r - 1, where x = r^2",
        lambda x: mp.erf(mp.sqrt(x)) / mp.sqrt(x) - 1,
        lambda x: 1,
        (0, 1, 7),
        (0, 1, 12),
    ),
    "erfc": (
        "log2(erfc(1 + x))",
        lambda x: mp.log(mp.erfc(1 + x), 2),
        lambda x: mp.erfc(1 + x),
        (0, 3, 7),
        (0, 5, 18),
    ),
}


def main() -> None:
    lines = [
        "/* Written by scripts/fit_math.py. */",
        "#ifndef TP_LOWER_COEFFICIENTS_H\n#define TP_LOWER_COEFFICIENTS_H\n",
        '#include "lower/arithmetic.h"\n',
        "/* clang-format off */",
    ]
    for name, (meaning, function, weight, *domains) in FITS.items():
        for suffix, domain in zip(("f32", "f64"), domains, strict=True):
            if domain:
                coefficients, error = fit(function, weight, *domain)
                lines.append(f"/* {meaning}, on [{domain[0]}, {domain[1]}]; adds {error:.1e} to the error. */")
                lines.append(f"static const Polynomial {name}_{suffix} = {{{len(coefficients)}, {{")
                for at in range(0, len(coefficients), 4):
                    lines.append("    " + " ".join(f"{c!r}," for c in coefficients[at : at + 4]))
                lines.append("}};")
    with mp.workprec(1400):
        bits = int(mp.ldexp(2 / mp.pi, 64 * 19))
    words = [f"0x{bits >> 64 * (19 - i) & (1 << 64) - 1:016X}," for i in range(20)]
    lines.append("/* 2 / pi, highest word first; the binary point follows the first word. */")
    lines.append("static const uint64_t two_over_pi[] = {")
    lines += ["    " + " ".join(words[at : at + 5]) for at in range(0, len(words), 5)]
    lines += ["};", "/* clang-format on */\n", "#endif\n"]
    (Path(__file__).parents[1] / "csrc/lower/coefficients.h").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
