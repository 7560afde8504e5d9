"""Triton's import path for `GPUTarget`."""
