"""A view moves no data: the layout of its operand is the image of its result's, and is the only one accepted."""

import random

import numpy as np
import pytest
from ir_text import kernel

import tilepy
from tilepy import _core

THREAD_BITS = 7


def random_view(chooser):
    """The op, the operand's shape, and for each element of the result the index of the operand's that it is."""
    shape = tuple(chooser.choice([1, 2, 4, 8]) for _ in range(chooser.randint(1, 4)))
    indices = np.arange(np.prod(shape)).reshape(shape)
    order = chooser.sample(range(len(shape)), len(shape))
    stretched = [size if size > 1 else chooser.choice([2, 8]) for size in shape]
    views = {
        f"trans %t order={sum(axis << 4 * at for at, axis in enumerate(order))}": indices.transpose(order),
        "reshape %t": indices.reshape([shape[axis] for axis in order]),
        "broadcast %t": np.broadcast_to(indices, stretched),
        "join %t, %t": np.stack([indices, indices], -1),
    }
    text = chooser.choice(list(views))
    return text, shape, views[text]


def spell(shape, steps):
    """`steps` holds what each thread bit adds to the index."""
    bits = " ".join(str(step.bit_length() - 1) if step else "_" for step in steps)
    return f"[{','.join(map(str, shape))}]<{int(np.prod(shape)).bit_length() - 1}: {bits}>"


def is_accepted(text, operand, result):
    source = kernel(f"%t: i32{operand} = splat %x; %r: i32{result} = {text}").replace('"k"', '"k" stage=laid_out')
    try:
        _core.opt(source, [])
    except tilepy.CompilationError as error:
        assert "image of the result's layout" in str(error)
        return False
    return True


@pytest.mark.parametrize("seed", range(4))
def test_each_thread_keeps_its_elements(seed):
    chooser = random.Random(seed)
    for _ in range(100):
        text, shape, sources = random_view(chooser)
        steps = [1 << bit for bit in range(sources.size.bit_length() - 1)] + [0] * THREAD_BITS
        steps = chooser.sample(steps, THREAD_BITS)
        images = [int(sources.flat[step]) for step in steps]
        result = spell(sources.shape, steps)
        assert is_accepted(text, spell(shape, images), result)
        others = chooser.sample(images, THREAD_BITS)
        assert is_accepted(text, spell(shape, others), result) == (others == images)
