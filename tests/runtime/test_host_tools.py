import os
from pathlib import Path

import numpy as np
import pytest

from support import dev
from tilepy.runtime.cache import FileCacheManager
from tilepy.tools.tensor_descriptor import TensorDescriptor


def test_a_descriptor_counts_strides_in_elements():
    described = TensorDescriptor.from_tensor(np.zeros((4, 6, 32), np.float16)[:, ::2, :20], [1, 2, 16])
    assert (described.shape, described.strides) == ([4, 3, 20], [192, 64, 1])
    assert TensorDescriptor.from_tensor(dev(np.zeros((4, 8), np.float32)), [4, 8], "nan").strides == [8, 1]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (([4, 8], [8, 1], [4]), "one length"),
        (([4, 8], [1, 4], [4, 8]), "contiguous"),
        (([], [], []), "1 to 5 axes"),
        (([4, 8], [8, 1], [0, 8]), "positive"),
        (([4, 8], [8, 1], [4, 8], "ones"), "padding must be"),
        (([4, 8], [8, 1], [4, 8], "nan"), "floating-point"),
    ],
)
def test_bad_descriptors(arguments, message):
    with pytest.raises(ValueError, match=message):
        TensorDescriptor(np.zeros((4, 8), np.int32), *arguments)


def test_the_file_store():
    store = FileCacheManager("some-key")
    assert store.get_file("a") is None and store.get_group("g") is None
    group = {"a": store.put(b"\0\1", "a"), "b": store.put(12, "b", binary=False)}
    store.put_group("g", group)
    again = FileCacheManager("some-key")
    assert Path(again.get_file("a")).read_bytes() == b"\0\1" and Path(again.get_file("b")).read_text() == "12"
    assert again.cache_dir.startswith(os.environ["TILEPY_CACHE_DIR"])
    os.unlink(group["b"])
    assert again.get_group("g") == {"a": group["a"]}
    assert not FileCacheManager("another-key").has_file("a")
