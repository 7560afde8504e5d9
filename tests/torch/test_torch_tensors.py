"""PyTorch's tensors and streams in plain launches."""

import pytest

import tilepy
import tilepy.language as tl
from support import SIMULATED

torch = pytest.importorskip("torch")
DEVICE = "cpu" if SIMULATED else "cuda"
on_gpu = pytest.mark.skipif(SIMULATED, reason="needs a GPU")


@tilepy.jit
def copy_plus(out, x, NUMBER: tl.constexpr = 0):
    tl.store(out + tl.arange(0, 8), tl.load(x + tl.arange(0, 8)).to(tl.float32) + NUMBER)


def copied(x, number=0):
    out = torch.empty(8, device=DEVICE)
    copy_plus[1,](out, x, number)
    return out


def numbers(count=8):
    return torch.arange(count, dtype=torch.float32, device=DEVICE)


def test_dtypes():
    names = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"
    for name in [*names.split(), "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]:
        x = numbers().cpu().to(getattr(torch, name))
        assert torch.equal(copied(x.to(DEVICE)).cpu(), x.float()), name
    with pytest.raises(TypeError, match="argument 'x': kernels have no type"):
        copied(numbers().to(torch.complex64))
    assert copy_plus.warmup(torch.float32, torch.bfloat16, grid=(1,)).name == "copy_plus"


def test_parameters_views_and_subclasses():
    class Loud(torch.Tensor):
        pass

    assert torch.equal(copied(torch.nn.Parameter(numbers())), numbers())
    assert torch.equal(copied(numbers(12).requires_grad_()[3:]), numbers() + 3)
    assert torch.equal(copied(numbers().as_subclass(Loud)), numbers())
    with torch.inference_mode():
        assert torch.equal(copied(numbers()), numbers())
    copy_plus[0,](torch.empty(0, device=DEVICE), torch.empty(3, 0, device=DEVICE))


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
def test_tensors_without_memory():
    with torch._subclasses.FakeTensorMode():
        fake = torch.empty(8, device=DEVICE)
    for x in (fake, torch.empty(8, device="meta")):
        with pytest.raises(ValueError, match=r"argument 'x': it has no memory.*tilepy\.traceable"):
            copied(x)
        assert copy_plus.compile(x, x, target="sm_90").name == "copy_plus"
    with pytest.raises((RuntimeError, TypeError), match="argument 'x'") as caught:
        copied(numbers().to_sparse())
    assert len(str(caught.value)) < 300


@on_gpu
def test_host_memory_must_be_pinned():
    assert torch.equal(copied(numbers().cpu().pin_memory()), numbers())
    with pytest.raises(ValueError, match="'x' on the host"):
        copied(numbers().cpu())


@on_gpu
def test_the_current_stream_is_used():
    x, side = numbers(), torch.cuda.Stream()
    copied(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(20_000_000)
        out = copied(x.add_(1))
    side.synchronize()
    assert torch.equal(out, numbers() + 1)


@on_gpu
def test_a_first_launch_is_captured_in_a_graph():
    x, graph = numbers(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = copied(x, 1234)
    for turn in range(2):
        graph.replay()
        assert torch.equal(out, numbers() + 1234 + turn)
        x.add_(1)


@on_gpu
def test_kernels_carry_their_names_in_the_profiler():
    copied(numbers())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        copied(numbers())
        torch.cuda.synchronize()
    assert "copy_plus" in [event.name for event in profile.events()]
