"""Chooses which configs of a large space to try next.

A Gaussian process models each config's speed, as a share of the best so far, over the logarithms of its values. The
next configs are those whose speed may be highest; each one chosen counts as tried, which spreads a batch out.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from .config import Config

Array = NDArray[np.float64]

_SPREAD, _NOISE = 0.3, 0.02  # of speeds: before anything is known, and between measurements
_OPTIMISM = 1.5  # in standard deviations
_LENGTHS = (0.35, 0.7, 1.4, 2.8, 20.0)  # as shares of an axis; along the last, it has no effect
_USUAL = {"num_warps": 4 * math.sqrt(2), "num_stages": 3.5}


def _coordinates(configs: Sequence[Config]) -> tuple[Array, Array]:
    """Each config's place in the unit cube, and its squared distance from the middle, where good ones tend to lie."""
    settings = [config.all_kwargs() for config in configs]
    columns, distance = [np.zeros(len(configs))], np.zeros(len(configs))
    for name in dict.fromkeys(name for setting in settings for name in setting):
        values = [setting.get(name) for setting in settings]
        kinds = list(dict.fromkeys(map(repr, values)))
        if len(kinds) == 1:
            continue
        if all(type(value) in (int, float) and 0 < value < math.inf for value in values):  # type: ignore[operator]
            logs = np.log2(np.array(values, float))
            least, width = logs.min(), max(np.ptp(logs), 1e-9)
            middle = np.clip((math.log2(_USUAL[name]) - least) / width, 0, 1) if name in _USUAL else 0.5
            columns.append((logs - least) / width)
            distance += (columns[-1] - middle) ** 2
        else:
            columns += [np.array([repr(value) == kind for value in values], float) for kind in kinds[1:]]
    return np.stack(columns[1:] or columns, 1), distance


def _covariance(a: Array, b: Array) -> Array:
    """Matérn 5/2, between points that are already divided by the lengths."""
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1)[None, :] - 2 * a @ b.T
    r = np.sqrt(5 * np.maximum(squares, 0))
    return _SPREAD**2 * (1 + r + r * r / 3) * np.exp(-r)  # type: ignore[no-any-return]


def _factor(points: Array) -> Array:
    return np.linalg.cholesky(_covariance(points, points) + _NOISE**2 * np.eye(len(points)))  # type: ignore[return-value]


class Search:
    def __init__(self, configs: Sequence[Config]) -> None:
        self.points, distance = _coordinates(configs)
        self.prior = 0.7 - 0.2 * distance
        self.lengths = np.full(self.points.shape[1], _LENGTHS[1])

    def _fit_lengths(self, points: Array, residuals: Array) -> None:
        """One sweep over the axes, towards the lengths that make the measurements likeliest."""

        def unlikeliness(lengths: Array) -> float:
            factor = _factor(points / lengths)
            whitened = np.linalg.solve(factor, residuals)
            return float(whitened @ whitened / 2 + np.log(factor.diagonal()).sum() + 0.2 * np.log(lengths / 0.7).var())

        for axis in range(len(self.lengths)):
            others = [np.where(np.arange(len(self.lengths)) == axis, length, self.lengths) for length in _LENGTHS]
            self.lengths = min(others, key=unlikeliness)

    def propose(self, times: Mapping[int, float], pending: Sequence[int], count: int) -> list[int]:
        """Up to `count` new configs, by index. `times` has those that were tried, with infinity for failures."""
        tried, best = list(times), min(times.values(), default=math.inf)
        speeds = np.array([max(best, 1e-9) / max(ms, 1e-9) if ms < math.inf else 0.0 for ms in times.values()])
        residuals, mean = speeds - self.prior[tried], self.prior
        explained = np.zeros((0, len(self.points)))
        if tried:
            offset = residuals.mean()
            self._fit_lengths(self.points[tried], residuals - offset)
        points = self.points / self.lengths
        if tried:
            inverse = np.linalg.inv(_factor(points[tried]))
            explained = inverse @ _covariance(points[tried], points)
            mean = mean + offset + explained.T @ (inverse @ (residuals - offset))
        variance = _SPREAD**2 - (explained**2).sum(0)
        free = np.ones(len(points), bool)
        free[[*tried, *pending]] = False
        chosen: list[int] = []
        for turn in range(len(pending) + min(count, int(free.sum()))):
            if turn < len(pending):
                at = pending[turn]
            else:
                at = int(np.where(free, mean + _OPTIMISM * np.sqrt(np.maximum(variance, 0)), -np.inf).argmax())
                free[at] = False
                chosen.append(at)
            row = _covariance(points[at : at + 1], points)[0] - explained[:, at] @ explained
            row /= math.sqrt(max(variance[at], 0) + _NOISE**2)
            explained, variance = np.vstack([explained, row]), variance - row**2
        return chosen
