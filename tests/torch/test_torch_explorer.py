"""`tilepy explore` on a script that was written for PyTorch on a GPU."""

import json
import re

from processes import python

SCRIPT = """
import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()

@triton.jit
def copy(x, out, BLOCK: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)))

class Copy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        assert x.is_cuda and x.device == DEVICE and x.device.type == "cuda"
        out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
        with torch.cuda.device(x.device):
            copy[1,](x, out, 64)
        return out

    @staticmethod
    def backward(context, gradient):
        out = torch.empty_like(gradient)
        copy[1,](gradient, out, 32)
        return out

assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 0)
torch.manual_seed(0)
x = torch.randn(64, device="cuda", dtype=torch.float16, requires_grad=True)
Copy.apply(x).sum().backward()
y = torch.ones(65).cuda().to("cuda:0", torch.bfloat16)[1:]
torch.testing.assert_close(Copy.apply(y), y + 1)
large = torch.empty(8192, 8192, device=DEVICE, dtype=torch.float16)
assert (large @ large[:, :16]).shape == (8192, 16)
torch.cuda.synchronize()
"""


def test_a_script_that_asks_for_cuda(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    python("-m", "tilepy", "explore", "script.py", "-t", "sm_80", cwd=tmp_path)
    data = json.loads(re.search(r'id="tilepy-data">(.*?)</script>', (tmp_path / "script.html").read_text())[1])
    assert data["notes"] == []
    found = [(each["settings"]["x"], each["settings"]["BLOCK"]) for each in data["compilations"]]
    assert found == [("*fp16:16", "64"), ("*fp16:16", "32"), ("*bf16:2", "64")]
