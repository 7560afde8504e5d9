"""Accesses whose blocks have axes of size 1."""

import numpy as np
from numpy.testing import assert_array_equal

import tilepy
import tilepy.language as tl
from support import dev, host
from tilepy.tools.tensor_descriptor import TensorDescriptor


@tilepy.jit
def batched_product(a, b, c, K, N: tl.constexpr):
    batch, head = tl.program_id(0), tl.program_id(1)
    total = tl.zeros((64, N), tl.float32)
    for k in range(0, K, 32):
        x = a.load([batch, 0, head, k]).reshape(64, 32)
        total = tl.dot(x, b.load([batch, k, 0]).reshape(32, N), total)
    c.store([batch, head, 0, 0], total.reshape(1, 1, 64, N).to(tl.float16))


def test_batches_of_descriptors_are_matrices():
    random = np.random.default_rng(0)
    A, B = (random.integers(-2, 3, shape).astype(np.float16) for shape in ((2, 50, 2, 72), (2, 72, 256)))
    out = dev(np.zeros((2, 2, 50, 256), np.float16))
    tensors = zip((dev(A), dev(B), out), ([1, 64, 1, 32], [1, 32, 256], [1, 1, 64, 256]))
    given = [TensorDescriptor.from_tensor(tensor, block) for tensor, block in tensors]
    batched_product[(3, 3)](*given, 72, 256)  # the last programs are outside
    assert_array_equal(host(out), np.einsum("bmhk,bkn->bhmn", A, B))
    # It is assembled too: a sum of 256 columns needs more registers than two blocks could each have.
    compiled = batched_product.compile(*given, 72, 256, grid=(2, 2), target="sm_90", num_stages=2)
    assert sum("load: TMA" in remark.text for remark in compiled.remarks) == 2 and compiled.n_spills == 0


def test_values_keep_their_shapes():
    @tilepy.jit
    def mixed(x, out, counts, n):
        i, j = tl.arange(0, 4)[:, None, None, None], tl.arange(0, 8)[None, None, :, None]
        at, walking = i * 8 + j, x + i * 8 + j
        total = tl.zeros((4, 1, 8, 1), tl.int32)
        for _ in range(n):
            total += tl.load(walking, j < 7, other=-1)
            walking += 32
        before = tl.atomic_add(counts + at, total * 2)
        tl.store(out + at, total + before + tl.sum(total, 2, keep_dims=True))

    X, out, counts = np.arange(96, dtype=np.int32).reshape(3, 4, 8), *(dev(np.ones((4, 8), np.int32)) for _ in range(2))
    mixed[(1,)](dev(X), out, counts, 3)
    total = np.where(np.arange(8) < 7, X, -1).sum(0)
    assert_array_equal(host(counts), 1 + 2 * total)
    assert_array_equal(host(out), total + 1 + total.sum(1, keepdims=True))
