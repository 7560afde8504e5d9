"""Launches inside torch.compile, torch.export and triton_op."""

import enum
from typing import NamedTuple

import pytest

import tilepy
import tilepy.language as tl
from processes import ROOT, python, write_files
from support import SIMULATED
from tilepy.tools.tensor_descriptor import TensorDescriptor

torch = pytest.importorskip("torch")
DEVICE = "cpu" if SIMULATED else "cuda"


@tilepy.jit
def axpy(out, x, y, n, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + at, at < n) * scale
    if y is not None:
        total += tl.load(y + at, at < n)
    tl.store(out + at, total, at < n)


def scaled(x, scale, y=None):
    out, n = torch.empty_like(x), x.numel()
    axpy[lambda given: (tilepy.cdiv(n, given["BLOCK"]),)](out, x, y, n, scale, BLOCK=32, num_warps=1)
    return out


def numbers(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device=DEVICE).reshape(shape)


@pytest.fixture
def graphs():
    """Gets the functional graphs that `traced` compiles."""
    torch._dynamo.reset()
    return []


def traced(function, graphs, **options):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    def keep(graph, inputs):
        graphs.append(graph)
        return make_boxed_func(graph)

    return torch.compile(function, backend=aot_autograd(fw_compiler=keep), fullgraph=True, **options)


def test_one_graph_serves_all_sizes(graphs):
    function = traced(lambda x, y: scaled(x + 1, 2.0, y) * 3, graphs, dynamic=True)
    for n in (5, 64, 100):
        x, y, launches = numbers(n), numbers(n).flip(0), tilepy.stats()["launches"]
        assert torch.equal(function(x, y), (2 * (x + 1) + y) * 3)
        assert tilepy.stats()["launches"] == launches + 1
        assert (x._version, y._version) == (0, 0)  # only `out` counts as written
    assert len(graphs) == 1
    assert torch.equal(function(x, None), 6 * (x + 1))


def test_an_input_that_is_updated_in_place_through_a_view(graphs):
    def double_second_row(x):
        row = x[1]
        axpy[1,](row, row, None, x.shape[1], 2, 32)
        return x.sum(0)

    x = numbers(3, 7)
    want = x * torch.tensor([[1], [2], [1]], device=DEVICE)
    assert torch.equal(traced(double_second_row, graphs)(x), want.sum(0))
    assert torch.equal(x, want)


def test_tuners_and_heuristics_decide_the_grid_and_what_is_written(graphs):
    configs = [tilepy.Config({"ROWS": rows}, num_warps=warps) for rows in (1, 4) for warps in (1, 2)]

    @tilepy.heuristics({"WIDTH": lambda given: tilepy.next_power_of_2(given["n"])})
    @tilepy.autotune(configs, key=["m"], do_bench=lambda call, quantiles: [next(times)] * 3, cache_results=False)
    @tilepy.heuristics({"COUNTS": lambda given: given["ROWS"] > 1})
    @tilepy.jit
    def row_sums(out, count, x, m, n, ROWS: tl.constexpr, WIDTH: tl.constexpr, COUNTS: tl.constexpr):
        row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)
        tile = tl.load(x + row[:, None] * n + column, (row[:, None] < m) & (column < n))
        tl.store(out + row, tl.sum(tile, 1), row < m)
        if COUNTS:
            tl.atomic_add(count, 1)

    def function(x):
        (m, n), out, count = x.shape, x.new_empty(len(x)), x.new_zeros(1)
        row_sums[lambda given: (tilepy.cdiv(m, given["ROWS"]),)](out, count, x, m, n)
        return out, count

    compiled = traced(function, graphs, dynamic=True)
    for (m, n), fastest, programs in (((9, 5), 3, 3), ((6, 7), 0, 0), ((13, 20), 2, 4)):
        times = iter([1 + (index != fastest) for index in range(4)])
        out, count = compiled(numbers(m, n))
        assert torch.equal(out, numbers(m, n).sum(1))
        assert count.item() == programs
    assert len(graphs) == 2  # one for each width


class Pair(NamedTuple):
    first: object
    second: object


class Mode(enum.Enum):
    PLUS = 1


@tilepy.jit
def negate(x):
    return -x


@tilepy.jit
def everything(sink, pair, bits, flag, seed, F: tl.constexpr, TYPE: tl.constexpr, S: tl.constexpr, MODE: tl.constexpr):
    tl.static_assert(S == "name" and MODE == Mode.PLUS and bits.dtype.element_ty == tl.int32)
    value = tl.load(pair.first + tl.arange(0, 16)) + pair.second[0] + pair.second[1] + flag + (seed >> 62)
    sink.store([0, 0], F(value).to(TYPE)[None, :])


def test_every_kind_of_argument(graphs):
    def function(x):
        out = x.new_zeros(2, 16, dtype=torch.float16)
        sink, bits = TensorDescriptor.from_tensor(out, [1, 16]), tilepy.reinterpret(x, tl.int32)
        everything[1,](sink, Pair(x, (len(x), 0.5)), bits, True, 2**63, negate, tl.float16, "name", Mode.PLUS)
        return out

    assert torch.equal(traced(function, graphs)(numbers(16))[0].float(), -numbers(16) - 19.5)


def test_an_autograd_function(graphs):
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return scaled(x, 3.0)

        @staticmethod
        def backward(context, gradient):
            return scaled(gradient.contiguous(), 3.0)

    x = torch.nn.Parameter(numbers(40))
    traced(lambda x: Triple.apply(x).square().sum(), graphs)(x).backward()
    assert torch.equal(x.grad, 18 * numbers(40))


def test_another_kernel_under_the_same_name_is_traced_again(graphs):
    def function(x):
        kernel[1,](x)
        return x

    compiled = traced(function, graphs)
    for number in (1, 2):
        kernel = tilepy.from_source(f"def put(x):\n    tl.store(x, {number})", "put")
        assert compiled(numbers(1)).item() == number


def test_a_kernel_that_comes_to_write_more_is_not_run_silently(graphs):
    kernel = tilepy.from_source("def put(x, y):\n    tl.store(y if BOTH else x, 1)", "put", {"BOTH": False})
    compiled = traced(lambda x, y: kernel[1,](x, y), graphs)
    compiled(numbers(1), numbers(1))
    kernel.__globals__["BOTH"] = True
    with pytest.raises(RuntimeError, match="put writes to 'y', which it did not when the graph was traced"):
        compiled(numbers(1), numbers(1))


def test_a_config_that_was_not_traced_does_not_get_anothers_grid(graphs):
    configs, stranger = [tilepy.Config({"BLOCK": 8}, num_warps=n) for n in (1, 2)], tilepy.Config({"BLOCK": 4})
    pruning = {"early_config_prune": lambda *args, **kwargs: [stranger]}
    kernel = tilepy.autotune(configs, key=[], prune_configs_by=pruning)(axpy)
    with pytest.raises(RuntimeError, match="traced without the config"):
        traced(lambda x: kernel[lambda given: (8 // given["BLOCK"],)](x, x, None, 8, 2.0), graphs)(numbers(8))


def test_after_a_graph_break(graphs):
    def function(x):
        launch = axpy[1,]
        torch._dynamo.graph_break()
        launch(x, x, None, 8, 2.0, 8)
        return x + 1

    assert torch.equal(torch.compile(function, backend="aot_eager")(numbers(8)), 2 * numbers(8) + 1)


def test_export(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            out, n = torch.empty_like(x), x.numel()
            tilepy.traceable(axpy)[lambda given: (tilepy.cdiv(n, given["BLOCK"]),)](out, x, None, n, 2.0, BLOCK=32)
            return out + 1

    assert torch.equal(Model()(numbers(3)), 2 * numbers(3) + 1)
    program = torch.export.export(Model(), (numbers(40),), dynamic_shapes=[{0: torch.export.Dim("n")}], strict=False)
    assert torch.equal(program.run_decompositions().module()(numbers(70)), 2 * numbers(70) + 1)
    with pytest.raises(TypeError, match="traceable takes a kernel"):
        tilepy.traceable(scaled)
    torch.export.save(program, tmp_path / "model.pt2")
    load = f"""
import torch, tilepy
tilepy.traceable(tilepy.language.sigmoid)
print(torch.export.load("model.pt2").module()(torch.ones(50, device="{DEVICE}")).sum().item())
"""
    assert python("-c", load, cwd=tmp_path, path=[ROOT / "tests", ROOT / "tests/torch"]) == "150.0\n"


LIBRARY = """
    import torch, triton, triton.language as tl
    from torch.library import triton_op, wrap_triton

    @triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 64})], key=[])
    @triton.jit
    def multiply(out, x, n, stride, factor, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at * stride, at < n) * factor, at < n)

    @triton_op("mine::times", mutates_args=())
    def times(x: torch.Tensor, factor: float) -> torch.Tensor:
        out, n = x.new_empty(x.shape), x.numel()
        wrap_triton(multiply)[lambda given: (triton.cdiv(n, given["BLOCK"]),)](out, x, n, x.stride(0), factor)
        return out

    def remember(ctx, inputs, output):
        ctx.factor = inputs[1]

    times.register_autograd(lambda ctx, gradient: (times(gradient, ctx.factor), None), setup_context=remember)
"""
SCRIPT = f"""
    import torch, tilepy
    from library import times

    compiled = torch.compile(lambda x: times(x[::2], 3.0), fullgraph=True)
    x = torch.arange(80.0, device="{DEVICE}", requires_grad=True)
    out = compiled(x)
    assert torch.equal(out, 3 * x[::2]) and torch.equal(out, times(x[::2], 3.0))
    found = torch._dynamo.utils.counters
    print(found["inductor"]["fxgraph_cache_miss"], found["inductor"]["fxgraph_cache_hit"])
"""


def test_triton_op_under_inductor_and_from_its_cache_in_another_process(tmp_path):
    write_files(tmp_path, {"library.py": LIBRARY, "script.py": SCRIPT})
    settings = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor"), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    runs = [python("-m", "tilepy", "run", "script.py", cwd=tmp_path, env=settings, timeout=300) for _ in range(2)]
    assert [run.split() for run in runs] == [["1", "0"], ["0", "1"]]


@pytest.mark.skipif(SIMULATED, reason="needs a GPU")
def test_cuda_graphs_through_the_compiler(graphs):
    compiled = torch.compile(lambda x: scaled(x.sin(), 2.0).cos(), mode="reduce-overhead", fullgraph=True)
    for turn in range(5):
        launches = tilepy.stats()["launches"]
        torch.testing.assert_close(compiled(numbers(100) + turn), (2 * (numbers(100) + turn).sin()).cos())
    assert tilepy.stats()["launches"] == launches  # it was replayed
