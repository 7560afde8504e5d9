"""Runs every config of the yardstick at its tiny size in one process, for NVIDIA's compute-sanitizer to watch.

compute-sanitizer --tool memcheck --kernel-name-exclude kns=at6native python benchmarks/sanitize.py
"""

import importlib
import os
import sys
from pathlib import Path

os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # each tensor is an allocation of its own
sys.path.insert(0, str(Path(__file__).with_name("yardstick")))
yardstick = importlib.import_module("run")

if __name__ == "__main__":
    for name, make in yardstick.CASES.items():
        case = make(yardstick.Bench("cuda", 2))
        for config in case.configs:
            case.launch(yardstick.kernels_for("tilepy"), config)
        yardstick.torch.cuda.synchronize()
        print(name, end=" ", flush=True)
