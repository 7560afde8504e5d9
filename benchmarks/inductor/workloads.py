"""Programs for torch.compile. Each returns a function and its arguments; the slowest to compile come first."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils._pytree import tree_leaves

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
Call = tuple[Any, ...]


@dataclass
class Workload:
    make: Callable[[], Call]
    dynamic: bool
    tiles: str  # a regular expression that picks the config of Inductor's templates; without one, cuBLAS and cuDNN run
    settings: dict[str, Any]

    def run(self, device: str, compiler: Callable[..., Any] = torch.compile) -> None:
        """Forward, and backward from every output that has a gradient."""
        with torch.device(device):
            function, *arguments = self.make()
        outputs = tree_leaves(compiler(function, dynamic=self.dynamic)(*arguments))
        if live := [out for out in outputs if isinstance(out, torch.Tensor) and out.requires_grad]:
            torch.autograd.backward(live, [torch.randn_like(out) for out in live])


WORKLOADS: dict[str, Workload] = {}


def workload(dynamic: bool = False, tiles: str = "", **settings: Any) -> Callable[[Callable[[], Call]], Any]:
    def register(make: Callable[[], Call]) -> Any:
        named = {key.replace("__", "."): value for key, value in settings.items()}
        WORKLOADS[make.__name__] = Workload(make, dynamic, tiles, named)
        return make

    return register


def data(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return torch.randn(shape).to(dtype)


def leaf(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return data(*shape, dtype=dtype).requires_grad_()


def indices(end: int, *shape: int) -> torch.Tensor:
    return torch.randint(end, shape)


def images(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return data(*shape, dtype=dtype).contiguous(memory_format=torch.channels_last).requires_grad_()


def vision(module: str) -> Any:
    return importlib.import_module(f"torchvision.models.{module}")


def language_model(family: str, batch: int, length: int, attention: str, **sizes: Any) -> Call:
    """One layer between the embedding and the last norm."""
    transformers = importlib.import_module("transformers")
    sizes = {"vocab_size": 32000, "num_hidden_layers": 1, "use_cache": False} | sizes
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = transformers.AutoModel.from_config(config, attn_implementation=attention).to(BF16).train()
    return lambda tokens: model(input_ids=tokens).last_hidden_state, indices(config.vocab_size, batch, length)


def causal(batch: Any, head: Any, query: Any, key: Any) -> Any:
    return query >= key


def flex(mask: Any, batch: int, heads: int, groups: int, length: int, size: int, score: Any = None) -> Call:
    blocks = mask and create_block_mask(mask, None, None, length, length, device=torch.get_default_device())
    q, k, v = (leaf(batch, count, length, size) for count in (heads, groups, groups))
    return lambda *qkv: flex_attention(*qkv, score, blocks, enable_gqa=groups != heads), q, k, v


@workload()
def llama() -> Call:
    return language_model("llama", 2, 2048, "sdpa", num_key_value_heads=8)


@workload()
def gemma2() -> Call:
    return language_model("gemma2", 4, 1024, "eager")


@workload(pattern_matcher=False)
def bert() -> Call:
    return language_model("bert", 32, 512, "eager")


@workload(dynamic=True)
def gpt2_dynamic() -> Call:
    return language_model("gpt2", 12, 1000, "sdpa")


@workload()
def qwen3() -> Call:
    sizes = {"hidden_size": 2560, "intermediate_size": 9728, "num_key_value_heads": 8}
    return language_model("qwen3", 3, 1500, "sdpa", **sizes)


@workload()
def flex_causal() -> Call:
    return flex(causal, 4, 16, 16, 4096, 128)


@workload()
def flex_window_softcap() -> Call:
    def window(batch: Any, head: Any, query: Any, key: Any) -> Any:
        return (query >= key) & (query - key < 1024)

    return flex(window, 4, 32, 8, 4096, 64, lambda score, *_: 30 * torch.tanh(score / 30))


@workload()
def flex_documents() -> Call:
    document = torch.arange(3000) // 700
    return flex(lambda b, h, query, key: document[query] == document[key], 4, 16, 4, 3000, 128)


@workload()
def flex_alibi() -> Call:
    slopes = torch.exp2(-torch.arange(1, 17) / 2)
    return flex(
        None, 4, 16, 16, 2048, 64, lambda score, b, head, query, key: score - slopes[head] * (query - key).abs()
    )


@workload()
def swin() -> Call:
    return vision("swin_transformer").SwinTransformerBlock(192, 6, [7, 7], [3, 3]).to(BF16), leaf(64, 28, 28, 192)


@workload()
def resnet() -> Call:
    return vision("resnet").Bottleneck(256, 64).to(BF16, memory_format=torch.channels_last), images(64, 256, 56, 56)


@workload(layout_optimization=False)
def resnet_nchw() -> Call:
    return vision("resnet").BasicBlock(128, 128), leaf(128, 128, 28, 28, dtype=FP32)


@workload()
def convnext() -> Call:
    return vision("convnext").CNBlock(192, 0.1, 0.0).to(BF16), leaf(64, 192, 28, 28)


@workload()
def efficientnet() -> Call:
    module = vision("efficientnet")
    block = module.MBConv(module.MBConvConfig(6, 5, 1, 80, 80, 1), 0.0, torch.nn.BatchNorm2d)
    return block.to(FP16), leaf(128, 80, 14, 14, dtype=FP16)


@workload()
def sorts() -> Call:
    def function(a: Any, b: Any, c: Any) -> Any:
        return a.sort(dim=-1, stable=True), b.sort(dim=-1, descending=True, stable=True), c.sort(dim=0).values

    return function, data(65536, 64, dtype=FP32), data(16384, 200), data(16, 262144, dtype=FP32)


@workload()
def optimizers() -> Call:
    def function(weights: Any, gradients: Any, means: Any, squares: Any) -> None:
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        gradients = torch._foreach_mul(gradients, (1 / norm).clamp(max=1))
        torch._foreach_mul_(weights, 0.999)
        torch._foreach_lerp_(means, gradients, 0.1)
        torch._foreach_mul_(squares, 0.99)
        torch._foreach_addcmul_(squares, gradients, gradients, 0.01)
        torch._foreach_addcdiv_(weights, means, torch._foreach_add(torch._foreach_sqrt(squares), 1e-8), -1e-3)

    shapes = (4096, 1024), (1024,), (3072, 1024), (5027, 771), (1024, 1024)
    weights, gradients, means, squares = ([data(*shape, dtype=FP32) for shape in shapes] for _ in range(4))
    return function, weights, gradients, means, [square.abs() for square in squares]


@workload()
def norms() -> Call:
    def function(x: Any, w: Any, b: Any, y: Any, v: Any, z: Any, u: Any) -> Any:
        return F.layer_norm(x, w.shape, w, b), F.rms_norm(y, v.shape, v), F.layer_norm(z, u.shape, u)

    return function, leaf(32768, 1024), leaf(1024), leaf(1024), leaf(4096, 8192), leaf(8192), leaf(400000, 96), leaf(96)


@workload()
def group_norms() -> Call:
    def function(x: Any, w: Any, b: Any, y: Any) -> Any:
        return F.silu(F.group_norm(x, 32, w, b)), F.instance_norm(y)

    return function, images(16, 320, 64, 64), leaf(320), leaf(320), leaf(16, 64, 128, 128, dtype=FP32)


@workload(dynamic=True)
def norms_dynamic() -> Call:
    def function(x: Any, r: Any, w: Any, s: Any) -> Any:
        return F.layer_norm(F.gelu(x) + r, w.shape, w), s.softmax(-1)

    return function, leaf(7, 1111, 2000), leaf(7, 1111, 2000), leaf(2000), leaf(96, 577, 577)


@workload()
def cross_entropy() -> Call:
    def function(x: Any, i: Any, y: Any, j: Any) -> Any:
        return F.cross_entropy(x.float(), i), F.cross_entropy(y.float(), j, label_smoothing=0.1)

    return function, leaf(2048, 50257), indices(50257, 2048), leaf(1024, 128256), indices(128256, 1024)


@workload()
def losses() -> Call:
    def function(x: Any, y: Any, a: Any, b: Any) -> Any:
        divergence = F.kl_div(x.log_softmax(-1), y.softmax(-1), reduction="batchmean")
        return divergence, F.binary_cross_entropy_with_logits(a, b.sigmoid()), F.cosine_similarity(a, b)

    return function, leaf(2048, 32000), data(2048, 32000), leaf(20000, 1000, dtype=FP32), data(20000, 1000, dtype=FP32)


@workload()
def pooling() -> Call:
    def function(x: Any, y: Any, z: Any) -> Any:
        return F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(y, 3, 1, 1), F.adaptive_avg_pool2d(z, 7)

    return function, images(32, 64, 112, 112), leaf(64, 192, 35, 35), data(64, 512, 20, 20)


@workload()
def resampling() -> Call:
    def function(x: Any, y: Any, z: Any, grid: Any) -> Any:
        smooth = F.interpolate(x, scale_factor=2.0, mode="bilinear"), F.interpolate(z, (299, 299), mode="bicubic")
        return smooth, F.interpolate(y, scale_factor=2.0), F.grid_sample(z, grid.tanh(), align_corners=False)

    sampled = data(32, 3, 256, 256, dtype=FP32), data(32, 224, 224, 2, dtype=FP32)
    return function, leaf(8, 128, 64, 64, dtype=FP32), images(8, 256, 64, 64), *sampled


@workload()
def embeddings() -> Call:
    def function(table: Any, i: Any, small: Any, j: Any) -> Any:
        return F.embedding(i, table) * 2, F.embedding(j, small).sum(1)

    return (
        function,
        leaf(50257, 1024),
        indices(50257, 16, 1024),
        leaf(100000, 64, dtype=FP32),
        indices(100000, 16384, 26),
    )


@workload()
def scatters() -> Call:
    def function(nodes: Any, source: Any, target: Any, x: Any, i: Any) -> Any:
        messages = torch.zeros_like(nodes).index_add(0, target, nodes[source].relu())
        counts = torch.zeros_like(nodes[:, 0]).scatter_add(0, target, torch.ones_like(target, dtype=FP32))
        return messages, counts, x.gather(1, i)

    edges = indices(100000, 500000), indices(100000, 500000)
    return function, leaf(100000, 128, dtype=FP32), *edges, leaf(4096, 4096, dtype=FP32), indices(4096, 4096, 1024)


@workload()
def scans() -> Call:
    def function(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
        return a.cumsum(-1), b.cumsum(1), (c > 0).cumsum(0), d.logcumsumexp(-1), e.cummax(-1)

    floats = (data(*shape, dtype=FP32) for shape in ((4096, 4096), (32, 512, 1024), (1 << 23,), (65536, 200)))
    return function, *floats, data(1024, 10000, dtype=FP32)


@workload()
def column_reductions() -> Call:
    def function(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
        return a.sum(0), b.amax(0), torch.var_mean(c, (0, 2)), d.mean(1), e.argmax(0)

    return function, data(65536, 768), data(4099, 4097), data(256, 96, 1001), data(8192, 8, 512), data(2048, 8192)


@workload()
def row_reductions() -> Call:
    def function(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
        return a.square().sum(), b.argmax(-1), c.sum(-1), d.logsumexp(-1), e.isnan().any(), f.std(-1)

    narrow = data(4000000, 10, dtype=FP32), data(200000, 129), data(30000001), data(4096, 2048, dtype=torch.float64)
    return function, data(1 << 25, dtype=FP32), data(256, 151936), *narrow


@workload(triton__cooperative_reductions=True)
def cooperative_reductions() -> Call:
    def function(a: Any, b: Any, c: Any) -> Any:
        return a.sum(), b.softmax(-1), torch.var_mean(c, -1)

    return function, data(1 << 24, dtype=FP32), data(4, 262144, dtype=FP32), data(8, 1 << 21, dtype=FP32)


@workload()
def softmaxes() -> Call:
    def function(a: Any, b: Any, mask: Any, c: Any) -> Any:
        return a.softmax(-1), F.dropout(b.masked_fill(mask > 1, -1e4).softmax(-1), 0.1), c.log_softmax(1)

    return function, leaf(768, 197, 197), leaf(8, 8, 1024, 1024), data(8, 1, 1, 1024), leaf(16, 21, 256, 256)


@workload()
def transposes() -> Call:
    def function(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
        turned = a.t().contiguous(), b.permute(0, 2, 3, 1).contiguous(), c + c.t(), d.transpose(1, 2).contiguous()
        return turned, F.pixel_shuffle(e, 2), f.permute(0, 3, 1, 2).contiguous() / 255

    shapes = (8192, 4096), (64, 96, 57, 57), (4095, 4095), (8, 2048, 32, 80), (16, 256, 64, 64)
    return function, *(data(*shape) for shape in shapes), indices(256, 128, 224, 224, 3).to(torch.uint8)


@workload()
def padding_and_joining() -> Call:
    def function(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
        pairs = torch.stack((-d[..., 1::2], d[..., ::2]), -1).flatten(-2) + d
        padded = F.pad(c, (3, 3, 3, 3), mode="reflect"), F.unfold(e, 3, padding=1)
        return torch.cat((a.relu(), b.sigmoid()), -1), padded, pairs, c.roll((5, 7), (2, 3)).flip(1)

    shapes = (16384, 1000), (16384, 333), (16, 64, 128, 128), (4, 2048, 32, 128), (16, 32, 56, 56)
    return function, *(data(*shape) for shape in shapes)


@workload()
def activations() -> Call:
    def function(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
        special = torch.lgamma(d.abs() + 1) + torch.atan2(d, d + 1) + d.abs() ** 1.7
        return F.mish(a), F.gelu(b, approximate="tanh"), F.glu(c), special, e + torch.randn_like(e).sin()

    plain = data(1 << 24, dtype=FP32), data(1 << 24, dtype=FP32)
    return function, leaf(8191, 4097), leaf(8192, 4096, dtype=FP16), leaf(8192, 6000), *plain


@workload()
def quantization() -> Call:
    def function(a: Any, b: Any, packed: Any, scales: Any) -> Any:
        rows = (a / a.abs().amax(-1, keepdim=True).float() * 448).to(torch.float8_e4m3fn)
        blocks = b.view(64, 128, 32, 128).float()
        blocks = (blocks / blocks.abs().amax((1, 3), keepdim=True) * 448).to(torch.float8_e4m3fn)
        nibbles = torch.stack((packed & 15, packed >> 4), -1).view(8192, 64, 128)
        return rows, rows.t().contiguous(), blocks, (nibbles.to(BF16) - 8) * scales

    return function, data(8192, 4096), data(8192, 4096), indices(256, 8192, 4096).to(torch.uint8), data(8192, 64, 1)


@workload(triton__use_block_ptr=True, triton__prefer_nd_tiling=True)
def block_pointers() -> Call:
    def function(a: Any, b: Any, c: Any) -> Any:
        return a[:, :4000] * b, c.sum(1), c.transpose(1, 2).contiguous()

    return function, data(8192, 4096), data(4000), data(64, 512, 1024)


@workload()
def flex_decoding() -> Call:
    def function(*tensors: Any) -> Any:
        return flex_attention(*tensors[:3], enable_gqa=True), flex_attention(*tensors[3:])

    grouped = data(16, 32, 1, 128), data(16, 8, 8192, 128), data(16, 8, 8192, 128)
    return function, *grouped, data(8, 16, 4, 64), data(8, 16, 5000, 64), data(8, 16, 5000, 64)


@workload(tiles="BLOCK_K=64, BLOCK_M=128, BLOCK_N=128.*num_stages=3")
def mm_template() -> Call:
    def function(x: Any, w: Any, b: Any, y: Any, v: Any) -> Any:
        return F.gelu(F.linear(x, w, b)), y @ v

    return function, leaf(8192, 1024), leaf(4096, 1024), data(4096), data(3000, 1001), data(1001, 2500)


@workload(tiles="BLOCK_K=32, BLOCK_M=64, BLOCK_N=128.*num_stages=3")
def bmm_template() -> Call:
    def function(q: Any, k: Any, a: Any, b: Any, x: Any, w: Any) -> Any:
        return q @ k.mT, a @ b, x @ w

    torch.set_float32_matmul_precision("high")
    wide = data(2048, 2048, dtype=FP32), data(2048, 2048, dtype=FP32)
    return function, leaf(96, 512, 64), leaf(96, 512, 64), data(384, 197, 197), data(384, 197, 64), *wide


@workload(tiles="BLOCK_K=128, .*BLOCK_N=64")
def skinny_mm_template() -> Call:
    def function(x: Any, w: Any, y: Any, quantized: Any, scales: Any) -> Any:
        return F.linear(x, w), F.linear(y, quantized.to(BF16)) * scales

    weights = (indices(255, 8192, 4096) - 127).to(torch.int8)
    return function, data(16, 4096), data(14336, 4096), data(64, 4096), weights, data(8192)


@workload(tiles="BLOCK_K=128, BLOCK_M=128, BLOCK_N=(128|256)")
def eight_bit_mm_template() -> Call:
    def function(a: Any, b: Any, x: Any, w: Any, rows: Any, columns: Any) -> Any:
        return torch._int_mm(a, b.t()), torch._scaled_mm(x, w.t(), rows, columns, out_dtype=BF16, use_fast_accum=True)

    integers = ((indices(255, 4096, 4096) - 127).to(torch.int8) for _ in "ab")
    floats = (data(4096, 4096, dtype=torch.float8_e4m3fn) for _ in "xw")
    return function, *integers, *floats, data(4096, 1, dtype=FP32), data(1, 4096, dtype=FP32)


@workload(tiles="tma.*BLOCK_K=64, BLOCK_M=128, BLOCK_N=256", triton__enable_persistent_tma_matmul=True)
def persistent_mm_template() -> Call:
    return lambda x, w: F.linear(x, w).relu(), leaf(8192, 2048), leaf(4096, 2048)


@workload(tiles="BLOCK_K=32, BLOCK_M=128, BLOCK_N=128", max_autotune=True)
def conv_template() -> Call:
    def function(x: Any, w: Any, y: Any, v: Any) -> Any:
        return F.conv2d(x, w, padding=1).relu(), F.conv2d(y, v, stride=2)

    tensors = images(32, 128, 56, 56), images(128, 128, 3, 3), images(32, 256, 56, 56), images(512, 256, 1, 1)
    return function, *(tensor.detach() for tensor in tensors)
