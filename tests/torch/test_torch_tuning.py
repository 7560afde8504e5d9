import pytest

import tilepy
import tilepy.language as tl
from support import SIMULATED

torch = pytest.importorskip("torch")
DEVICE = "cpu" if SIMULATED else "cuda"


@tilepy.jit
def increment(x, step, n, B: tl.constexpr):
    i = tl.arange(0, B)
    tl.store(x + i * step, tl.load(x + i * step, i < n) + 1, i < n)


def tuned(**options):
    options["cache_results"] = False
    return tilepy.autotune([tilepy.Config({"B": 32}), tilepy.Config({"B": 64})], key=["n"], **options)(increment)


@pytest.mark.parametrize("options", [{}, {"restore_value": ["x"]}, {"reset_to_zero": ["x"]}])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_a_strided_view_gets_one_launch(options, dtype):
    whole = torch.arange(70, device=DEVICE).to(dtype)
    want = whole.clone()
    want[3:63:3] += 1
    tuned(**options)[(1,)](whole[3:63:3], 3, 20)
    assert torch.equal(whole, want)


def test_autograd_does_not_notice_tuning():
    weight = torch.nn.Parameter(torch.zeros(20, device=DEVICE))
    version = weight._version
    tuned(restore_value=["x"])[(1,)](weight, 1, 20)
    assert weight._version == version and weight.eq(1).all()


def test_inference_mode():
    with torch.inference_mode():
        x = torch.zeros(20, device=DEVICE)
        tuned()[(1,)](x, 1, 20)
    tuned()[(1,)](x, 1, 20)
    assert x.eq(2).all()


def test_a_reinterpreted_tensor_is_restored():
    x = torch.zeros(20, dtype=torch.int32, device=DEVICE)
    tuned()[(1,)](tilepy.reinterpret(x, tl.uint32), 1, 20)
    assert x.eq(1).all()


def test_assert_close_takes_tensors():
    x = torch.ones(4, device=DEVICE, requires_grad=True)
    tilepy.testing.assert_close(x.bfloat16(), x)
    with pytest.raises(AssertionError):
        tilepy.testing.assert_close(x, x * 2)


@pytest.mark.skipif(SIMULATED, reason="needs a GPU")
def test_timing_in_cuda_graphs():
    x = torch.zeros(20, device=DEVICE)
    kernel = tuned(use_cuda_graph=True, rep=2)
    kernel[(1,)](x, 1, 20)
    assert x.eq(1).all()
    assert tilepy.testing.do_bench_cudagraph(lambda: kernel[(1,)](x, 1, 20), rep=2) > 0


@pytest.mark.skipif(SIMULATED, reason="needs a GPU")
def test_an_untuned_kernel_can_be_captured():
    x, kernel, graph = torch.zeros(21, device=DEVICE), tuned(), torch.cuda.CUDAGraph()
    with pytest.warns(RuntimeWarning, match="not tuned"), torch.cuda.graph(graph):
        kernel[(1,)](x, 1, 21)
    graph.replay()
    assert x.eq(1).all() and not kernel.cache
