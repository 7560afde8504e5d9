"""`tilepy run` puts this folder on PYTHONPATH, so that the Python processes that a program starts get tilepy too."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    hidden = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if hidden and hidden.loader:
        hidden.loader.exec_module(importlib.util.module_from_spec(hidden))
    if importlib.util.find_spec("tilepy"):  # not so in another environment's Python
        from tilepy import compat

        packages = os.environ.get("_TILEPY_RUN_PACKAGES", "").split()
        compat.install(*packages, version=os.environ.get("_TILEPY_RUN_VERSION", "3.7.1"))


_start()
