#!/bin/sh
# Runs pytest on a build of its own, in build/MODE. `make sanitize` and `make coverage` call it.
#     instrumented.sh sanitize ARGUMENTS...   under AddressSanitizer and UndefinedBehaviorSanitizer
#     instrumented.sh coverage ARGUMENTS...   and prints the line coverage of csrc/
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
mode=$1
shift
build=build/$mode

case $mode in
sanitize) flags="-fsanitize=address,undefined -fno-sanitize-recover=all" ;;
coverage) flags="--coverage -fprofile-update=single" ;;
*) echo "unknown mode: $mode" >&2 && exit 2 ;;
esac

mkdir -p "$build/python"
find "$build/python" -type f ! -name '*.so' -delete
(cd python && find tilepy -type f ! -name '*.so' ! -name '*.pyc' -exec cp --parents -p -t "../$build/python" {} +)
make -s -f build.mk -j"${JOBS:-2}" PYTHON="$python" BUILD="$build" OUTPUT="$build/python/tilepy/_core.abi3.so" \
    OPT="-O0 -g1 -DTP_INSTRUMENTED $flags" WERROR= LDFLAGS="$flags" | grep -v '^CC ' || true
make -s -f build.mk -q PYTHON="$python" BUILD="$build" OUTPUT="$build/python/tilepy/_core.abi3.so"
export PYTHONPATH="$PWD/$build/python"

if [ "$mode" = sanitize ]; then
    # Python keeps memory until it exits, so leaks are left to the tests of memory use. pytest must leave the standard
    # error alone, or a report would die with the process.
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=6:handle_segv=0 \
        UBSAN_OPTIONS=print_stacktrace=1 \
        LD_PRELOAD="$(${CC:-cc} -print-file-name=libasan.so) $(${CC:-cc} -print-file-name=libstdc++.so)" \
        PYTHONMALLOC=malloc "$python" -m pytest -q --capture=sys "$@"
else
    find "$build" -name '*.gcda' -delete
    status=0
    "$python" -m pytest -q "$@" || status=$?
    "$python" scripts/line_coverage.py "$build"
    exit $status
fi
