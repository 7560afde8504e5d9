"""Joins the kernels to autograd, and swaps them into Hugging Face's GPT-2."""

from types import MethodType

import kernels
import torch

import tilepy


def norm(x, weight, bias, eps):
    y, width = torch.empty_like(x), x.shape[-1]
    kernels.norm_forward[(x.numel() // width,)](x, weight, bias, y, width, eps, tilepy.next_power_of_2(width))
    return y


def gelu(x, dy=None):
    out = torch.empty_like(x)
    kernels.gelu[(tilepy.cdiv(x.numel(), 1024),)](x, dy, out, x.numel(), 1024)
    return out


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        ctx.save_for_backward(x := x.contiguous(), weight)
        ctx.eps = eps
        return norm(x, weight, bias, eps)

    @staticmethod
    def backward(ctx, dy):
        x, weight = ctx.saved_tensors
        rows, width = x.numel() // len(weight), len(weight)
        dx, sums = torch.empty_like(x), x.new_empty((min(rows, 512), 2, width), dtype=torch.float32)
        given = x, weight, dy.contiguous(), dx, sums, rows, width, ctx.eps
        kernels.norm_backward[(len(sums),)](*given, tilepy.next_power_of_2(width))
        return dx, *sums.sum(0).to(weight.dtype), None


class Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x := x.contiguous())
        return gelu(x)

    @staticmethod
    def backward(ctx, dy):
        return gelu(*ctx.saved_tensors, dy.contiguous())


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, qkv, heads):
        batch, length, width = *qkv.shape[:2], qkv.shape[2] // 3
        qkv, out = qkv.contiguous(), qkv.new_empty(batch, length, width)
        totals = qkv.new_empty((batch, heads, length), dtype=torch.float32)
        grid = tilepy.cdiv(length, 64), heads, batch
        kernels.attention_forward[grid](qkv, out, totals, length, 0, width, width // heads, 64, 64)
        ctx.save_for_backward(qkv, out, totals)
        return out

    @staticmethod
    def backward(ctx, dout):
        qkv, out, totals = ctx.saved_tensors
        (batch, heads, length), width = totals.shape, out.shape[2]
        dqkv, grid = torch.empty_like(qkv), (tilepy.cdiv(length, 64), heads, batch)
        shared = dout.contiguous(), totals, torch.empty_like(totals), dqkv, length, width, width // heads, 64
        kernels.attention_backward_queries[grid](qkv, out, *shared)
        kernels.attention_backward_keys[grid](qkv, *shared)
        return dqkv, None


class CrossEntropy(torch.autograd.Function):
    """The logits stay in their own type: no float32 copy of them is made."""

    @staticmethod
    def forward(ctx, logits, labels):
        logits, labels = logits.contiguous(), labels.contiguous()
        losses, totals = (logits.new_empty(labels.shape, dtype=torch.float32) for _ in range(2))
        kernels.loss_forward[(labels.numel(),)](logits, labels, losses, totals, logits.shape[-1], 4096, num_warps=8)
        ctx.save_for_backward(logits, labels, totals)
        return losses

    @staticmethod
    def backward(ctx, dlosses):
        logits, labels, totals = ctx.saved_tensors
        dlogits, classes = torch.empty_like(logits), logits.shape[-1]
        grid = labels.numel(), tilepy.cdiv(classes, 4096)
        kernels.loss_backward[grid](logits, labels, totals, dlosses.contiguous(), dlogits, classes, 4096, num_warps=8)
        return dlogits, None


def swap(model):
    """The model then takes batches without padding, and has no attention dropout and no cache of keys."""

    def normalize(self, x):
        return LayerNorm.apply(x, self.weight, self.bias, self.eps)

    def attend(self, x, **_):
        return self.resid_dropout(self.c_proj(Attention.apply(self.c_attn(x), self.num_heads))), None

    def loss(logits, labels, **_):
        following = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=-100)
        return CrossEntropy.apply(logits, following).sum() / (following >= 0).sum()

    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.forward = MethodType(normalize, module)
    for block in model.transformer.h:
        block.attn.forward, block.mlp.act.forward = MethodType(attend, block.attn), Gelu.apply
    model.loss_function = loss
    model.config.use_cache = model.generation_config.use_cache = False
    return model


@torch.inference_mode()
def generate(model, prompt, count):
    """Greedy decoding of one sequence. Its kernels are tiny, so the cost of launching them sets its speed."""
    body, config = model.transformer, model.config
    width, heads, eps = config.n_embd, config.n_head, config.layer_norm_epsilon
    parts = [(b.ln_1, b.attn.c_attn, b.attn.c_proj, b.ln_2, b.mlp.c_fc, b.mlp.c_proj) for b in body.h]
    blocks = [[(part.weight, part.bias) for part in block] for block in parts]
    tokens = torch.nn.functional.pad(prompt, (0, count))
    caches = body.wte.weight.new_empty(len(blocks), len(tokens), 3 * width).unbind()
    first = 0
    for length in range(len(prompt), len(tokens)):
        x = body.wte.weight[tokens[first:length]] + body.wpe.weight[first:length]
        mixed, grid = torch.empty_like(x), (tilepy.cdiv(length - first, 16), heads, 1)
        for cache, (before, project, merge, after, widen, narrow) in zip(caches, blocks, strict=True):
            torch.addmm(project[1], norm(x, *before, eps), project[0], out=cache[first:length])
            kernels.attention_forward[grid](cache, mixed, None, length, first, width, width // heads, 16, 64)
            x += torch.addmm(merge[1], mixed, merge[0])
            x += torch.addmm(narrow[1], gelu(torch.addmm(widen[1], norm(x, *after, eps), widen[0])), narrow[0])
        tokens[length] = (model.lm_head.weight @ norm(x[-1], body.ln_f.weight, body.ln_f.bias, eps)).argmax()
        first = length
    return tokens
