"""Times the GPT-2 tutorial with its kernels on tilepy and on Triton: a training step, and a decoding loop."""

from __future__ import annotations

import argparse
import copy
import importlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

TUTORIAL = Path(__file__).parents[1] / "tutorials/gpt2"
TOKENS = 64


def on_triton(folder: Path) -> Any:
    """The tutorial's layers, from the same text with one name changed."""
    for name in ("kernels", "layers"):
        text = (TUTORIAL / f"{name}.py").read_text().replace("tilepy", "triton")
        (folder / f"peer_{name}.py").write_text(text.replace("import kernels", "import peer_kernels as kernels"))
    sys.path.insert(0, str(folder))
    return importlib.import_module("peer_layers")


def milliseconds(calls: dict[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """By the wall clock, taking turns; the median of seven rounds after one to warm up."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(8):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            torch.cuda.synchronize()
            samples[name].append((time.perf_counter() - start) * 1e3 / repeats)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def show(title: str, times: dict[str, float]) -> None:
    cells = ", ".join(f"{name} {ms:.3f} ms" for name, ms in times.items())
    print(f"{title}: {cells}; {times['triton'] / times['tilepy']:.2f}x Triton's speed", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    sys.path.insert(0, str(TUTORIAL))
    run = importlib.import_module("run")
    print(torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as folder:
        layers = {"tilepy": run.layers, "triton": on_triton(Path(folder))}
        eager, (tokens,) = run.random_model("cuda"), run.batches(1, "cuda")
        models = {name: module.swap(copy.deepcopy(eager)) for name, module in layers.items()} | {"eager": eager}
        steps = {name: partial(run.trainer(model), tokens) for name, model in models.items()}
        show(f"a training step on {tokens.numel()} tokens", milliseconds(steps, 3))
        eager = eager.bfloat16().eval()
        loops = {name: partial(module.generate, eager, tokens[0, :16], TOKENS) for name, module in layers.items()}
        show("a decoded token", {name: ms / TOKENS for name, ms in milliseconds(loops, 1).items()})
        print("the same tokens:", torch.equal(*(loop() for loop in loops.values())))
    run.train(argparse.Namespace(steps=50))


if __name__ == "__main__":
    main()
