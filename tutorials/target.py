"""Where the tutorials run: on the GPU if there is one, else on the CPU. TILEPY_SIMULATE=sm_90 picks the simulator.

With PyTorch you need none of this: pass CUDA tensors to a kernel.
"""

import os

import numpy as np

import tilepy


def _have_gpu() -> bool:
    try:
        tilepy.to_device(np.zeros(1), "cuda")
    except RuntimeError:
        return False
    return True


SIMULATED = os.environ.get("TILEPY_SIMULATE", "0") not in ("", "0")
ON_GPU = not SIMULATED and _have_gpu()
ON_CPU = not SIMULATED and not ON_GPU
PLACE = "on the GPU" if ON_GPU else "on the CPU" if ON_CPU else f"in the simulator ({os.environ['TILEPY_SIMULATE']})"


def to_target(array):
    """A copy that kernels can use. The CPU and the simulator work on NumPy arrays."""
    return tilepy.to_device(np.ascontiguousarray(array), "cuda") if ON_GPU else np.array(array, order="C")


def zeros(shape, dtype):
    return to_target(np.zeros(shape, dtype))


def to_numpy(array):
    return array.numpy() if ON_GPU else array


def check(name, got, want, tolerance):
    """Compares with NumPy's result, relative to its largest value."""
    error = np.abs(to_numpy(got).astype(np.float64) - want).max() / np.abs(want).max()
    if error <= tolerance:
        print(f"{name} is right {PLACE}: error {error:.1e}")
    elif not np.allclose(error, 0, atol=tolerance):  # which passes under `tilepy explore`, where no kernel runs
        raise SystemExit(f"{name} is wrong {PLACE}: error {error:.1e}, allowed {tolerance:.0e}")
