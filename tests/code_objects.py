"""Reads AMD code objects as a loader does.

    python tests/code_objects.py FOLDER

checks each FOLDER/TARGET/*.hsaco, also with comgr, the library through which HIP reads them; ROCM_PATH must hold it.
This imports no NumPy, which would bring in a libstdc++ that is too old for conda-forge's comgr.
"""

import ctypes
import os
import re
import struct
import sys
from pathlib import Path


def read_object(image):
    """What a loader sees: the kind of file, a way to read memory, the dynamic symbols and the notes."""
    kind, _, _, _, segments_at, sections_at, flags, _, _, segment_count, _, section_count = struct.unpack_from(
        "<HHIQQQIHHHHH", image, 16
    )
    segments = [struct.unpack_from("<IIQQQQ", image, segments_at + 56 * i) for i in range(segment_count)]
    sections = [struct.unpack_from("<IIQQQQI", image, sections_at + 64 * i) for i in range(section_count)]
    (table,) = (section for section in sections if section[1] == 11)
    symbols = {}
    for at in range(table[4], table[4] + table[5], 24):
        name, _, _, _, address, size = struct.unpack_from("<IBBHQQ", image, at)
        symbols[image[sections[table[6]][4] + name :].partition(b"\0")[0].decode()] = address, size

    def memory(address, size):
        (start,) = (s[2] + address - s[3] for s in segments if s[0] == 1 and s[3] <= address <= s[3] + s[5] - size)
        return image[start : start + size]

    (notes,) = (image[s[2] : s[2] + s[5]] for s in segments if s[0] == 4)
    return (kind, flags, image[:16]), memory, symbols, notes


def resolved_kernel(image, name):
    """The kernel's descriptor and code, with each relative address replaced by the bytes that it leads to."""
    header, memory, symbols, notes = read_object(image)
    start, size = symbols[name]
    descriptor, code = memory(*symbols[name + ".kd"]), bytearray(memory(start, size))
    assert start % 256 == 0 and symbols[name + ".kd"][0] % 64 == 0
    assert symbols[name + ".kd"][0] + struct.unpack_from("<q", descriptor, 16)[0] == start
    data = []
    # s_getpc_b64, then on gfx12 a few instructions without literals, then s_add_u32 and s_addc_u32 with theirs.
    pattern = rb"(?s)\x00[\x1c\x47].\xbe((?:....){0,3}?.\xff.\x80)(....)((?:....)??.\xff.\x82)(....)"
    for found in re.finditer(pattern, bytes(code)):
        data.append(memory(start + found.start() + 4 + struct.unpack("<q", found[2] + found[4])[0] + 8, 8))
        code[found.start(2) : found.end(2)] = code[found.start(4) : found.end(4)] = bytes(4)
    return header, notes, descriptor[:16], descriptor[24:], bytes(code), data


def keep_all(folder):
    """From now on, writes each code object that this process makes into the folder."""
    from tilepy import _cache

    def fetch(*args, **kwargs):
        code = original(*args, **kwargs)
        if code.cubin and "amdgpu_kernel" in code.llir:
            target = re.search(rb"amdgcn-amd-amdhsa--(gfx[0-9a-f]+)", code.cubin)[1].decode()
            (folder / target).mkdir(parents=True, exist_ok=True)
            (folder / target / f"{code.symbol[:100]}.{code.digest}.hsaco").write_bytes(code.cubin)
        return code

    original, _cache.fetch = _cache.fetch, fetch


class Comgr:
    EXECUTABLE, SYMBOL_VALUE = 8, 5

    def __init__(self):
        self.library = ctypes.CDLL(min(Path(os.environ.get("ROCM_PATH", "/opt/rocm")).glob("lib/libamd_comgr.so*")))
        names = (self.word("get_isa_name", i) for i in range(self.word("get_isa_count")))
        self.known = {ctypes.string_at(name).decode() for name in names}

    def call(self, name, *args):
        words = (ctypes.c_uint64(arg) if isinstance(arg, int) else arg for arg in args)
        assert getattr(self.library, "amd_comgr_" + name)(*words) == 0, f"comgr: {name} failed"

    def word(self, name, *args):
        result = ctypes.c_uint64()
        self.call(name, *args, ctypes.byref(result))
        return result.value

    def text(self, name, handle):
        size, result = ctypes.c_uint64(), ctypes.create_string_buffer(1 << 16)
        self.call(name, handle, ctypes.byref(size), None)
        self.call(name, handle, ctypes.byref(size), result)
        return result.value.decode()

    def check(self, image, target):
        """What comgr finds must agree with the kernel's descriptor."""
        data = self.word("create_data", self.EXECUTABLE)
        self.call("set_data", data, len(image), image)
        metadata, triple = self.word("get_data_metadata", data), f"amdgcn-amd-amdhsa--{target}"
        assert self.text("get_metadata_string", self.word("metadata_lookup", metadata, b"amdhsa.target")) == triple
        if triple in self.known:  # an older ROCm does not know the latest GPUs' numbers
            assert self.text("get_data_isa_name", data) == triple
        kernels = self.word("metadata_lookup", metadata, b"amdhsa.kernels")
        assert self.word("get_metadata_list_size", kernels) == 1
        kernel = self.word("index_list_metadata", kernels, 0)

        def field(key):
            return self.text("get_metadata_string", self.word("metadata_lookup", kernel, key.encode()))

        symbol = self.word("symbol_lookup", data, field(".symbol").encode())
        address = self.word("symbol_get_info", symbol, self.SYMBOL_VALUE)
        descriptor = resolved_kernel(image, field(".name"))[2]
        assert descriptor == read_object(image)[1](address, 16)
        sizes = (".group_segment_fixed_size", ".private_segment_fixed_size", ".kernarg_segment_size")
        assert struct.unpack_from("<III", descriptor) == tuple(int(field(key)) for key in sizes)
        assert int(field(".wavefront_size")) == (64 if target.startswith("gfx9") else 32)
        self.call("release_data", data)


def check_folder(folder):
    comgr, targets = Comgr(), sorted(folder.iterdir())
    assert targets, "there are no code objects"
    for target in targets:
        paths = sorted(target.glob("*.hsaco"))
        for path in paths:
            try:
                comgr.check(path.read_bytes(), target.name)
            except Exception as error:
                error.add_note(str(path))
                raise
        print(f"{target.name}: {len(paths)} valid code objects")


if __name__ == "__main__":
    check_folder(Path(sys.argv[1]))
