#!/bin/sh
# Prints the path of LLVM 22's llvm-config, or says how to install it and fails. LLVM_CONFIG names the only one to try.
root=$(cd "$(dirname "$0")/.." && pwd)
if [ -n "${LLVM_CONFIG:-}" ]; then
    set -- "$LLVM_CONFIG"
else
    set -- llvm-config-22 /usr/lib/llvm-22/bin/llvm-config "$root/.deps/llvm/bin/llvm-config" llvm-config
fi
for candidate in "$@"; do
    case $("$candidate" --version 2>/dev/null) in 22.*) ;; *) continue ;; esac
    # llvm-config is packaged apart from the headers and archives.
    if [ -f "$("$candidate" --includedir)/llvm-c/Core.h" ] && [ -f "$("$candidate" --libdir)/libLLVMCore.a" ]; then
        command -v "$candidate"
        exit 0
    fi
done
cat >&2 <<'END'
Building tilepy needs LLVM 22 with its headers and static libraries. Install it with

    sudo apt-get install llvm-22-dev lld-22 libzstd-dev zlib1g-dev

or, in a conda environment, with

    conda install -c conda-forge llvmdev=22 lld=22 libstdcxx-devel_linux-64 zstd-static zlib

If it is installed somewhere else, set LLVM_CONFIG to its llvm-config.
END
exit 1
