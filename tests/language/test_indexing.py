"""Indexing, slicing, item assignment, and the functions that rearrange tiles."""

import numpy as np
import pytest
from tiles import check, check_like_numpy, numbered, small_ints

ONE_AXIS = "3 -1 0 ::2 1::2 ::-1 ::3 2:7 4:8 :1 -3: 7:1:-2 5::-1 :100 None,2:4 ...,None 1::4".split()
TWO_AXES = "1 -1,2 :,3 :,4:8 ::2,1::2 1:3,::-1 ...,-1 2,None,1:6 ::-1,... 1:2,2:3 :,None,2::3".split()


@pytest.mark.parametrize("shape", [(8,), (12,), (256,), (4, 8), (5, 9), (64, 32)])
def test_reading_items(shape):
    check_like_numpy([f"x[{index}]" for index in (ONE_AXIS, TWO_AXES)[len(shape) - 1]], x=numbered(*shape))


def test_reading_three_axes():
    check_like_numpy(
        ["x[1]", "x[:, 2]", "x[..., 0]", "x[1, ::2, 1]", "x[:, 1:3, :][0]", "x[1][2][1]"], x=numbered(3, 4, 2)
    )


@pytest.mark.parametrize("shape", [(8,), (12,), (4, 8), (5, 9), (16, 64)])
def test_assigning_items(shape):
    x, setup, expected = numbered(*shape), [], {}
    for n, index in enumerate((ONE_AXIS, TWO_AXES)[len(shape) - 1]):
        lines = [f"a{n} = x + 0", f"a{n}[{index}] = -7", f"b{n} = x + 0", f"b{n}[{index}] += x[{index}] * 100"]
        exec("\n".join(lines), scope := {"x": x})
        setup += lines
        expected |= {name: scope[name] for name in (f"a{n}", f"b{n}")}
    check(expected, "\n".join(setup), x=x)


def test_assignment_broadcasts_casts_and_leaves_other_names_alone():
    x, row = numbered(4, 8, dtype=np.float16), numbered(8) * 3
    y = x.copy()
    y[1:3] = row
    y[:, :4] = y[:, 7, None]
    y[0][2] = 0.5
    check({"y": y, "x": x}, "y = x\ny[1:3] = row\ny[:, :4] = y[:, 7, None]\ny[0][2] = 0.5", x=x, row=row)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_run_time_indices(dtype):
    x, at = numbered(6, 200), np.array([2, -1, -128, 100], dtype)
    y = x.copy()
    y[2], y[:, -1] = x[5], 9
    expected = {"x[at[0]]": x[2], "x[at[1], at[2]]": x[-1, -128], "x[::2, at[3]]": x[::2, 100], "y": y}
    expected |= {"x[at[3]]": x[-1], "x[at[2]]": x[0]}  # out of range: the nearest
    check(expected, "y = x\ny[at[0]], y[:, at[1]] = x[5], 9", x=x, at=at)


def test_items_in_a_run_time_loop():
    x = small_ints((6, 16))
    check({"y": x.cumsum(0, dtype=np.int32)}, "y = x\nfor r in range(1, n):\n    y[r] += y[r - 1]", x=x, n=np.int32(6))


def test_cat_and_stack():
    a, b, c = numbered(4, 8), -numbered(4, 8), numbered(3, 8) + 100
    expected = {
        "tl.cat(a[0], b[1], can_reorder=True)": np.concatenate([a[0], b[1]]),
        "tl.cat(a, b, dim=-1)": np.hstack([a, b]),
        "tl.cat(c, c)": np.vstack([c, c]),
        "tl.cat([c, a, b, c[:1], c])": np.vstack([c, a, b, c[:1], c]),
        "tl.cat([a, b[:, :5]], dim=1)": np.hstack([a, b[:, :5]]),
        "tl.stack([a, b, a])": np.stack([a, b, a]),
        "tl.stack((a, b), 1)": np.stack([a, b], 1),
        "tl.stack([c, -c, c, c], dim=-1)": np.stack([c, -c, c, c], -1),
        "tl.stack([a[1, 1], 5, b[2, 2]])": np.int32([a[1, 1], 5, b[2, 2]]),
    }
    check(expected, a=a, b=b, c=c)


@pytest.mark.parametrize("shape", [(4, 8, 2), (3, 6, 2), (32, 16, 2)])
def test_rearranging(shape):
    x, (m, n, _) = numbered(*shape), shape
    expected = {
        f"x.reshape({n}, {2 * m})": x.reshape(n, 2 * m),
        f"tl.view(x, [2, {m * n}])": x.reshape(2, -1),
        "x.ravel()": x.ravel(),
        "x.permute(2, 0, 1)": x.transpose(2, 0, 1),
        "tl.trans(x)": x.swapaxes(1, 2),
        "tl.trans(x, (1, 0, 2))": x.swapaxes(0, 1),
        "x.split()[1].T": x[..., 1].T,
        "tl.join(x.split()[1], 3)": np.stack([x[..., 1], np.full((m, n), 3, np.int32)], -1),
        "tl.interleave(*x.split())": x.reshape(m, 2 * n),
        "tl.flip(x, 0)": x[::-1],
        "x.flip(-2)": x[:, ::-1],
        "tl.expand_dims(x, (0, -1))": x[None, ..., None],
        "tl.squeeze(tl.unsqueeze(x, -2), -2)": x,
        "tl.squeeze(x[..., None], -1)": x,
        f"x[0].broadcast_to(3, {n}, 2)": np.broadcast_to(x[0], (3, n, 2)),
        "tl.broadcast(x[0, 0], x)[0]": np.broadcast_to(x[0, 0], shape),
        "x[:1, 1:2, 1:].item()": x[0, 1, 1],
        "tl.split(tl.join(x[0, 0, 1], 9))[1]": np.int32(9),
        "tl.zeros_like(x) + tl.full((2,), 3, tl.int8)": np.full(shape, 3, np.int32),
        "tl.arange(-3, 8)": np.arange(-3, 8, dtype=np.int32),
    }
    check(expected, x=x)


@pytest.mark.parametrize(("shape", "count"), [((4, 8), 4), ((5, 7), 11), ((2, 256), 64), ((3, 3), 1)])
def test_gather_and_scatter(shape, count):
    x, expected, inputs = numbered(*shape), {}, {}
    for axis in (0, 1):
        index_shape = (count, shape[1]) if axis == 0 else (shape[0], count)
        index = inputs[f"at{axis}"] = small_ints(index_shape, np.int64, low=0, high=shape[axis])
        source = inputs[f"source{axis}"] = -1 - numbered(*index_shape)
        expected[f"tl.gather(x, at{axis}, {axis})"] = np.take_along_axis(x, index, axis)
        scattered = x.copy()
        for where in np.ndindex(index_shape):
            if 0 <= (place := index[where] * 2 - 1) < shape[axis]:
                scattered[(place, where[1]) if axis == 0 else (where[0], place)] = source[where]
        expected[f"tl.scatter(x, at{axis} * 2 - 1, source{axis}, {axis})"] = scattered
    check(expected, x=x, **inputs)
