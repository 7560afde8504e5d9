"""Makes the real Triton launch its PTX, or its LLVM IR for an AMD GPU, in tilepy's simulator."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.amd.compiler import HIPBackend
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.runtime.jit import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

import raw_ptx


def descriptor_parameters(descriptor, encoding):
    shape, strides, base = descriptor.shape, descriptor.strides, descriptor.base
    if encoding is None:
        return [base.data_ptr(), *shape, *strides, descriptor.padding == "nan", *shape, *strides]
    encoded = raw_ptx.tensor_map(
        base.data_ptr(),
        raw_ptx.MAP_ELEMENTS[encoding["elem_type"]],
        shape,
        [stride * encoding["elem_size"] for stride in strides],
        encoding["block_size"],
        (0, 32, 64, 128)[encoding["swizzle"]],
        descriptor.padding == "nan",
    )
    return [encoded, *shape, *strides]


def span(name, tensor):
    storage = tensor.untyped_storage()
    return name, storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def launch(compiled, grid, arguments):
    metadata = compiled.metadata
    encodings = iter(getattr(metadata, "tensordesc_meta", None) or ())
    parameters, spans = [], []
    for name, kind in compiled.src.signature.items():
        value = arguments.get(name)
        if isinstance(value, TensorDescriptor):
            parameters += descriptor_parameters(value, next(encodings, None))
            spans.append(span(name, value.base))
        elif isinstance(value, torch.Tensor):
            parameters.append(value.data_ptr())
            spans.append(span(name, value))
        elif kind != "constexpr":
            parameters.append(value)
    x, y, z = (*grid, 1, 1)[:3]
    if metadata.target.backend == "hip":
        shape = {"grid": (x, y, z), "threads": metadata.warp_size * metadata.num_warps, "shared": metadata.shared}
        raw_ptx.simulate(compiled.asm["llir"], [*parameters, 0, 0], **shape, spans=spans, amd=metadata.target.arch)
        return
    blocks = x * y * z * metadata.num_ctas
    scratch = raw_ptx.aligned(torch.zeros(blocks * metadata.global_scratch_size, dtype=torch.uint8))
    raw_ptx.simulate(
        compiled.asm["ptx"],
        [*parameters, scratch, 0],
        grid=(x * metadata.num_ctas, y, z),
        threads=32 * metadata.num_warps,
        cluster=metadata.num_ctas,
        shared=metadata.shared,
        spans=spans,
    )


def name_only(ir, metadata, options):
    metadata["name"] = "kernel"
    return "not generated"


@contextmanager
def simulating(capability):
    """Yields a list that collects the PTX of each launch; or, given a name such as "gfx942", the LLVM IR."""
    on_amd = isinstance(capability, str)
    target = GPUTarget("hip" if on_amd else "cuda", capability, 64 if str(capability).startswith("gfx9") else 32)
    device = SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps compiled kernels by device
        get_current_stream=lambda _: 0,
        get_current_target=lambda: target,
    )
    compile_only, texts = JITFunction.run, []

    def run(kernel, *args, grid, warmup, **kwargs):
        compiled = compile_only(kernel, *args, grid=grid, warmup=True, **kwargs)
        texts.append(compiled.asm["llir" if on_amd else "ptx"])
        launch(compiled, grid, dict(zip(kernel.arg_names, args)) | kwargs)

    with (
        mock.patch.object(triton.runtime.driver, "_active", device),
        mock.patch.object(CUDABackend, "make_cubin", lambda *_: b"not assembled"),
        mock.patch.object(HIPBackend, "make_amdgcn", staticmethod(name_only)),
        mock.patch.object(HIPBackend, "make_hsaco", staticmethod(lambda *_: b"not assembled")),
        mock.patch.object(JITFunction, "run", run),
    ):
        yield texts
