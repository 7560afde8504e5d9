#!/bin/sh
# What CI cannot do: the tests and benchmarks that need a Hopper GPU, on the tilepy that `python3` imports.
#     check_gpu.sh FOLDER [STEP ...]
# Each step has a time limit and a log in FOLDER, and a failure does not stop the next. Besides tilepy, they need pytest,
# pytest-xdist, compute-sanitizer, PyTorch, CuPy, transformers and what requirements-peers.txt lists.
steps="tests frameworks sanitizer fuzz yardstick launch serving rewordings libraries gpt2 tuning"
[ $# -gt 0 ] || { echo "usage: $0 FOLDER [STEP ...], of: $steps" >&2 && exit 2; }
mkdir -p "$1" && logs=$(realpath "$1") && shift && cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3} jobs=${JOBS:-$(nproc)} status=0
export PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false

run() {
    start=$(date +%s)
    if timeout -k 5 "$@" >>"$logs/$step.log" 2>&1; then outcome=passed; else outcome="FAILED ($?)" status=1; fi
    echo "== $step $outcome in $(($(date +%s) - start)) s"
    tail -n 4 "$logs/$step.log"
}

for step in ${*:-$steps}; do
    : >"$logs/$step.log"
    case $step in
    tests)
        run 300 "$python" -m pytest -q --target=cuda -n "$jobs" tests/language tests/passes tests/codegen \
            tests/sim/test_check.py --ignore tests/language/test_mutated_source.py
        ;;
    frameworks)
        run 300 "$python" -m pytest -q --target=cuda -n "$jobs" tests/frameworks tests/runtime/test_export.py \
            tests/torch/test_torch_graphs.py tests/torch/test_torch_tensors.py tests/torch/test_torch_tuning.py \
            tests/torch/test_gpt2_tutorial.py
        ;;
    sanitizer)
        for tool in memcheck racecheck synccheck; do
            run 120 compute-sanitizer --tool $tool --error-exitcode 1 --kernel-name-exclude kns=at6native \
                "$python" benchmarks/sanitize.py
        done
        ;;
    fuzz) run 300 "$python" tests/fuzz --target cuda --count 5100 --seconds 240 --jobs "$jobs" ;;
    yardstick) run 240 "$python" benchmarks/yardstick/run.py --json "$logs/yardstick.json" ;;
    launch | serving | rewordings | gpt2 | tuning) run 150 "$python" "benchmarks/$step.py" ;;
    libraries) run 420 "$python" benchmarks/libraries/run.py --budget 360 ;;
    *) echo "unknown step $step; there are: $steps" >&2 && status=2 ;;
    esac
done
exit $status
