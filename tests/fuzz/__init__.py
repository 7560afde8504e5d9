"""A differential fuzzer: random kernels, run by tilepy and by NumPy. `python tests/fuzz --help` shows its options."""
