#!/bin/sh
# Writes an sdist to dist/, and from it a manylinux_2_28 wheel. The compiler, LLVM and a glibc 2.28 sysroot come from
# conda-forge, as the system's own need a newer glibc.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.deps/release
if [ ! -e "$tools/.ready" ]; then
    rm -rf "$tools"
    sh scripts/setup.sh conda .deps/release python=3.11 pip llvmdev=22 lld=22 gxx_linux-64 sysroot_linux-64=2.28 \
        zstd-static zlib p7zip
    "$tools/bin/python" -m pip install -q --disable-pip-version-check auditwheel build patchelf wheel
    # Nothing unwinds through LLVM, which is built without exceptions, and its tables would be 4% of the wheel.
    for archive in "$tools"/lib/libLLVM*.a; do
        "$tools/bin/llvm-objcopy" --remove-section .eh_frame "$archive"
    done
    touch "$tools/.ready"
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
export PATH="$tools/bin:$PATH" LLVM_CONFIG="$tools/bin/llvm-config"

export CC=x86_64-conda-linux-gnu-gcc LDFLAGS="-static-libgcc -Wl,--icf=all -Wl,-O2"
python -m build --outdir "$work" . >"$work/log" 2>&1 ||
    { cat "$work/log" && exit 1; }

# conda's linker points the module at its own folders, and auditwheel would copy libraries from there.
python -m wheel unpack -d "$work/unpacked" "$work"/*.whl >/dev/null
patchelf --remove-rpath "$work"/unpacked/*/tilepy/_core.abi3.so
python scripts/gather_licences.py "$tools" "$work"/unpacked/*/*.dist-info/licenses llvmdev zstd-static
cp -r "$tools/share/licenses/libstdc++" "$work"/unpacked/*/*.dist-info/licenses/third-party
python -m wheel pack -d "$work" "$work"/unpacked/* >/dev/null

auditwheel repair --plat manylinux_2_28_x86_64 --only-plat -w "$work/repaired" "$work"/*.whl

# 7-Zip's deflate is 4% smaller than zlib's.
rm -rf dist
mkdir dist
wheel=$PWD/dist/$(basename "$work"/repaired/*.whl)
python -m wheel unpack -d "$work/final" "$work"/repaired/*.whl >/dev/null
(cd "$work"/final/* && 7za a -tzip -mx=7 "$wheel" ./* >/dev/null)
mv "$work"/*.tar.gz dist
ls -lh dist
