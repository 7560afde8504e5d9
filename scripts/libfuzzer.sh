#!/bin/sh
# Runs the fuzzers in tests/libfuzzer for SECONDS each; `make libfuzzer` calls it. It needs clang with its runtime.
#     libfuzzer.sh SECONDS [ir_text] [ptx_text] [stored_files]
# The corpus stays in build/libfuzzer. So does an input that fails; give that to the program there to see it again.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
build=build/libfuzzer
seconds=$1
shift
[ $# != 0 ] || set -- ir_text ptx_text stored_files
export CORPUS=$build/corpus PYTHONPATH="$PWD/python:$PWD/$build/site"

if [ ! -d $CORPUS ]; then
    mkdir -p $CORPUS/ir_text $CORPUS/ptx_text $CORPUS/stored_files
    PYTHONPATH=$PYTHONPATH:tests/libfuzzer "$python" -m pytest -q -p seeds -k "not damaged" tests/sim \
        tests/passes/test_ir_text.py tests/passes/test_tile_passes.py tests/language/test_control_flow.py
fi

# Sections that nothing reaches are dropped, so the fuzzers need neither LLVM nor Python.
link() {
    name=$1
    shift
    objects=$(for source in csrc/support/*.c csrc/ir/*.c "$@"; do echo "$source"; done | sed "s|^csrc|$build|; s|c$|o|")
    flags="-O1 -g -DTP_FUZZED -DTP_INSTRUMENTED -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
    flags="$flags -fno-sanitize=pointer-overflow" # which objects to NULL + 0
    # shellcheck disable=SC2086
    make -s -f build.mk -j"${JOBS:-2}" PYTHON="$python" BUILD=$build CC=clang WERROR=-w OPT="$flags -ffunction-sections" $objects >/dev/null
    # shellcheck disable=SC2086
    clang $flags -fsanitize=fuzzer -Icsrc "tests/libfuzzer/$name.c" tests/libfuzzer/words.c $objects \
        -Wl,--gc-sections -Wl,-u,LLVMFuzzerCustomMutator -lm -o "$build/$name"
}

for name in "$@"; do
    program=$build/$name
    case $name in
    ir_text) link "$name" csrc/passes/pad.c csrc/passes/exits.c csrc/passes/simplify.c csrc/passes/cse.c \
        csrc/passes/dce.c csrc/passes/licm.c csrc/passes/flow.c csrc/passes/roots.c ;;
    ptx_text) link "$name" csrc/sim/*.c ;;
    stored_files)
        [ -d $build/site/atheris ] || "$python" -m pip install -q --disable-pip-version-check --target $build/site atheris
        program="$python tests/libfuzzer/stored_files.py"
        ;;
    *) echo "unknown fuzzer: $name" >&2 && exit 2 ;;
    esac
    echo "== $name"
    $program "$CORPUS/$name" -max_total_time="$seconds" -max_len=4096 -timeout=60 -artifact_prefix="$build/$name-" \
        -mutate_depth=2 2>"$build/$name.log" || { tail -n 80 "$build/$name.log" && exit 1; }
    grep DONE "$build/$name.log"
done
