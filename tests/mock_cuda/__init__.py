"""Builds the stand-in for the CUDA driver, and reads and steers it. See mock.h."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

_HERE = Path(__file__).parent
_ROOT = _HERE.parent.parent
_BORROWED = ("sim/*.c", "support/*.c", "ir/type.c")
_TABLE_NAME = b"dlpack_exchange_api"
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def build(folder):
    """The library's path. What it borrows from the project comes from the development build if that is up to date."""
    inputs = sorted(_HERE.glob("*.c"))
    for source in sorted(source for pattern in _BORROWED for source in (_ROOT / "csrc").glob(pattern)):
        built = _ROOT / "build/dev" / source.parent.name / f"{source.stem}.o"
        inputs.append(built if built.exists() and built.stat().st_mtime >= source.stat().st_mtime else source)
    library = Path(folder) / "libmock_cuda.so"
    flags = ["-std=gnu11", "-O1", "-shared", "-fPIC", f"-I{_ROOT / 'csrc'}", "-Wl,-Bsymbolic,--gc-sections,-z,defs"]
    subprocess.run([*os.environ.get("CC", "cc").split(), *flags, "-o", library, *inputs, "-lm", "-pthread"], check=True)
    return str(library)


class Driver:
    """The devices are 0 and 2, sm_90; 1, sm_80; 3, too old; and 4, newer than any target."""

    def __init__(self, path):
        self.path, self.library = path, ctypes.CDLL(path)
        self.library.mock_take_log.restype = ctypes.c_char_p

    def set(self, **settings):
        """`simulates`, `logs`, `captured`, `version` or `thread_limit`."""
        for name, value in settings.items():
            kind = ctypes.c_void_p if name == "captured" else ctypes.c_int
            kind.in_dll(self.library, f"mock_{name}").value = value

    def fail(self, symbol, error):
        """The next call of the function fails."""
        self.library.mock_fail(symbol.encode(), error)

    def take(self, call=None):
        """The calls since this was last asked, or those of one kind."""
        calls = map(json.loads, self.library.mock_take_log().decode().splitlines())
        return [entry for entry in calls if call in (None, entry["call"])]

    def current_context(self):
        context = ctypes.c_void_p()
        self.library.cuCtxGetCurrent(ctypes.byref(context))
        return context.value

    def disguise(self, kind):
        """Makes launches take the host tensors of this class, which has an exchange table, for tensors on device 0."""
        self.library.mock_exchange_over.restype = ctypes.c_void_p
        table = _capsule_pointer(kind.__dlpack_c_exchange_api__, _TABLE_NAME)
        kind.__dlpack_c_exchange_api__ = table_capsule(self.library.mock_exchange_over(ctypes.c_void_p(table)))


def table_capsule(address):
    return _new_capsule(address, _TABLE_NAME, None)
