"""The GPT-2 tutorial, on native CPU code unless there is a GPU, and its kernels in 16 bits on the target."""

import sys

import pytest
import torch
import torch.nn.functional as F

from processes import ROOT, python
from support import TARGET

TUTORIAL = ROOT / "tutorials/gpt2"
NATIVE = {"TILEPY_SIMULATE": "", "TILEPY_VERIFY": ""}


def test_the_loss_follows_pytorchs():
    pytest.importorskip("transformers")
    assert "the loss follows" in python(TUTORIAL / "run.py", "train", "--steps", 12, env=NATIVE, timeout=600)


def test_the_real_model_writes_the_same_text():
    pytest.importorskip("transformers")
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except Exception as error:
        pytest.skip(f"the weights are out of reach: {error}")
    assert "the text is the same" in python(TUTORIAL / "run.py", "generate", "--steps", 16, env=NATIVE, timeout=600)


def attention(qkv, heads):
    q, k, v = qkv.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)


@pytest.mark.parametrize(
    "layer, shapes, rest, reference",
    [
        ("LayerNorm", [(5, 768), (768,), (768,)], [1e-5], lambda x, w, b, eps: F.layer_norm(x, (768,), w, b, eps)),
        ("Gelu", [(3, 700)], [], lambda x: F.gelu(x, approximate="tanh")),
        ("Attention", [(2, 150, 384)], [2], attention),
        ("CrossEntropy", [(3, 5003)], [[7, -100, 5002]], lambda x, y: F.cross_entropy(x, y, reduction="none")),
    ],
)
def test_each_layer_in_bfloat16(monkeypatch, layer, shapes, rest, reference):
    monkeypatch.syspath_prepend(TUTORIAL)
    monkeypatch.delitem(sys.modules, "kernels", raising=False)  # the yardstick has a module of this name
    fused = getattr(__import__("layers"), layer).apply
    del sys.modules["layers"], sys.modules["kernels"]
    torch.manual_seed(0)
    with torch.device("cuda" if TARGET == "cuda" else "cpu"):
        inputs = [torch.randn(shape).bfloat16().requires_grad_() for shape in shapes]
        rest = [torch.tensor(value) if isinstance(value, list) else value for value in rest]
    got, want = fused(*inputs, *rest), reference(*(x.float() for x in inputs), *rest)
    seed = torch.randn_like(got)
    gradients = zip(torch.autograd.grad(got, inputs, seed), torch.autograd.grad(want, inputs, seed.float()))
    for ours, theirs in [(got, want), *gradients]:
        assert (ours.float() - theirs.float()).norm() < 1e-2 * theirs.float().norm()
