"""From a seed to a case: the kind of kernel, and the settings that it runs with."""

import random

from tilepy import _core

from .attention import Attention, Recurrence
from .boxes import Boxes
from .case import Case
from .expressions import MAX_ELEMENTS
from .matmul import Bands, Matmul
from .networks import Networks
from .passes import Passes
from .rows import Rows
from .views import Views
from .wordings import Wordings

FAMILIES = {"statements": Wordings, "matmul": Matmul, "attention": Attention, "recurrence": Recurrence, "rows": Rows}
FAMILIES |= {"boxes": Boxes, "views": Views, "networks": Networks, "passes": Passes, "bands": Bands}
WEIGHTS = (9, 3, 2, 1, 2, 3, 1.5, 3, 2.5, 0.5)
TARGETS = {"sm_90": 14, "sm_80": 3, "sm_89": 1, "sm_100": 1, "sm_120": 1}
RARE_OPTIONS = ({"maxnreg": 128}, {"enable_fp_fusion": False}, {"launch_pdl": True})
FEATURES = [name for name in _core.FEATURES if name != "barriers"]


def disabled_features(writer):
    """Without thrift, small kernels take the paths that pay only for large ones: without clusters too, strips."""
    chosen = ["thrift"] * writer.chance(writer.spendthrift) + writer.random.sample(
        FEATURES, writer.pick(0, 0, 0, 1, 2, 5)
    )
    chosen += ["thrift", "clusters"] * (writer.chance(0.06) or writer.likes_strips)
    return ",".join(dict.fromkeys(chosen))


def launch_options(writer):
    options = dict(writer.pick(*RARE_OPTIONS)) if writer.chance(0.06) else {}
    if writer.chance(0.15):
        options["num_ctas"] = writer.pick(2, 2, 4)
    return options | ({"debug": True} if writer.debug else {})


def generate(seed, family=None, target=None):
    """`target` is "cuda", "hip", "cpu", a GPU to simulate, or None to let the seed choose one to simulate."""
    chosen = random.Random(f"family {seed}").choices(list(FAMILIES), WEIGHTS)[0]
    writer = FAMILIES[family or chosen](random.Random(seed))
    body = writer.kernel()
    return Case(
        body=body,
        scalars=writer.scalars,
        buffers=writer.buffers,
        views=writer.views,
        grid=writer.grid_shape(),
        num_warps=writer.warps(),
        num_stages=writer.pick(1, 2, 3, 3, 3, 4, 5),
        target=target or writer.weighted(TARGETS),
        options=launch_options(writer),
        checked=writer.chance(0.04) and writer.largest <= MAX_ELEMENTS,
        disabled=disabled_features(writer),
    )
