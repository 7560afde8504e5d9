#!/bin/sh
# Installs what building and testing need and this machine lacks.
#     setup.sh llvm              a C compiler and LLVM 22: from apt, else from conda-forge into .deps/llvm
#     setup.sh venv FOLDER       a virtual environment that sees this checkout
#     setup.sh apt ...           Debian packages
#     setup.sh conda FOLDER ...  conda-forge packages in FOLDER
set -eu
cd "$(dirname "$0")/.."

have() { command -v "$1" >/dev/null 2>&1; }

apt_install() {
    have apt-get || return 1
    sudo=
    if [ "$(id -u)" != 0 ]; then
        have sudo || return 1
        sudo=sudo
    fi
    echo "Installing $* with apt"
    $sudo apt-get update -qq || true # one unreachable source must not hide the others
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

conda_create() {
    folder=$(realpath -m "$1")
    shift
    for tool in micromamba mamba conda; do
        if have $tool; then
            echo "Installing $* from conda-forge into $folder"
            $tool create -q -y -p "$folder" --override-channels -c conda-forge "$@" >/dev/null
            return
        fi
    done
    echo "Cannot install $*: none of micromamba, mamba and conda is on the path." >&2
    return 1
}

install_llvm() {
    have "${CC:-cc}" || apt_install gcc g++ libc6-dev
    sh scripts/find-llvm.sh >/dev/null 2>&1 && return
    apt_install g++ llvm-22-dev lld-22 libzstd-dev zlib1g-dev ||
        conda_create .deps/llvm llvmdev=22 lld=22 libstdcxx-devel_linux-64 zstd-static zlib || true
    sh scripts/find-llvm.sh >/dev/null
}

# Prints a Python of 3.11 or later that has its headers and can make virtual environments.
find_python() {
    for python in python3 python3.13 python3.12 python3.11 .deps/python/bin/python; do
        if $python -c 'import ensurepip, os, sys, sysconfig
sys.exit(sys.version_info < (3, 11) or not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' 2>/dev/null; then
            echo $python
            return
        fi
    done
    return 1
}

make_venv() {
    if [ ! -x "$1/bin/pip" ]; then
        find_python >/dev/null || { apt_install python3-dev python3-venv && find_python >/dev/null; } ||
            conda_create .deps/python python=3.12
        "$(find_python)" -m venv "$1"
    fi
    # ptxas checks the generated code even where there is no GPU.
    have ptxas && assembler= || assembler=nvidia-cuda-nvcc-cu12
    "$1/bin/python" -m pip install -q --disable-pip-version-check -r scripts/requirements-test.txt $assembler
    echo "$PWD/python" >"$("$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/tilepy-checkout.pth"
}

step=$1
shift
case $step in
llvm) install_llvm ;;
venv) make_venv "$1" ;;
apt) apt_install "$@" ;;
conda) conda_create "$@" ;;
*) echo "unknown step: $step" >&2 && exit 2 ;;
esac
