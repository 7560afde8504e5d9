"""Kernels to explore, and a reader of pages that follows docs/explorer.md."""

import base64
import gzip
import json
import re

import numpy as np

import tilepy
import tilepy.language as tl


@tilepy.jit
def squash(x):
    return tl.exp2(x) + tl.sqrt(x)


@tilepy.jit
def product(a, b, out, depth, BLOCK: tl.constexpr):
    # </script><img src=x onerror="window.injected = 1"> <!-- {{data}} é 表
    i = tl.arange(0, BLOCK)
    k = tl.arange(0, 32)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, depth, 32):
        left = tl.load(a + i[:, None] * depth + start + k[None, :])
        right = tl.load(b + (start + k[:, None]) * BLOCK + i[None, :])
        total = tl.dot(left, right, total)
    unused = total * 77.0
    tl.store(out + i[:, None] * BLOCK + i[None, :], squash(total))


@tilepy.jit
def scale(x, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 256, "the block is too large")
    i = tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i) * 2)


def product_arguments():
    return np.zeros((64, 256), np.float16), np.zeros((256, 64), np.float16), np.zeros((64, 64), np.float32), 256, 64


def data_of(html):
    data = json.loads(re.search(r'<script type="application/json" id="tilepy-data">(.*?)</script>', html, re.S)[1])
    for compilation in data["compilations"]:
        compilation |= json.loads(gzip.decompress(base64.b64decode(compilation["details"])))
        compilation["stage"] = {stage["id"]: stage for stage in compilation["stages"]}
    return data


def text_of(compilation, stage):
    return [re.sub("\x01.", "", line) for line in compilation["stage"][stage]["lines"]]
