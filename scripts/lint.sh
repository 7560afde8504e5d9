#!/bin/sh
# Runs every check, even after one fails. `make lint` installs the tools, at the versions in requirements-lint.txt.
cd "$(dirname "$0")/.." || exit
bin=${VENV:-.venv}/bin
status=0
c_files() { find csrc tests -name "$1" | sort; }
check() {
    echo "== $1"
    tool=$1
    shift
    "$bin/$tool" "$@" || status=1
}

# shellcheck disable=SC2046
check clang-format --dry-run --Werror $(c_files '*.[ch]')
check ruff format --check --quiet .
check ruff check --quiet .
check mypy --no-error-summary

echo "== clang-tidy"
flags=$(make -s -f build.mk flags PYTHON="$bin/python" WERROR=)
# The wheel's launcher needs pkg_resources, which setuptools no longer has.
tidy=$("$bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/clang_tidy/data/bin/clang-tidy
log=$(mktemp)
# shellcheck disable=SC2086
c_files '*.c' | xargs -P "${JOBS:-2}" -I FILE "$tidy" --quiet FILE -- $flags -w >"$log" 2>&1 || status=1
grep -v 'warnings\{0,1\} generated' "$log"
rm -f "$log"
exit $status
