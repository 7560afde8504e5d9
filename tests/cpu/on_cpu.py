"""Fixtures that send host arrays to the CPU back end, whatever `--target` says."""

import pytest

from tilepy import _core

LEVELS = [name.removeprefix("cpu_") for name in _core.cpu_facts()[1]]
NATIVE = {"TILEPY_SIMULATE": "0", "TILEPY_VERIFY": "1"}


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.delenv("TILEPY_SIMULATE", raising=False)


@pytest.fixture(params=LEVELS)
def level(request, monkeypatch):
    """Each instruction set that this processor has."""
    monkeypatch.setenv("TILEPY_CPU", request.param)
    return request.param


@pytest.fixture(params=[name for name in LEVELS if "_" not in name])
def width(request, monkeypatch):
    """Those that differ in more than their dots."""
    monkeypatch.setenv("TILEPY_CPU", request.param)
    return request.param
