"""The root of tilepy's exceptions."""


class TritonError(Exception):
    """Base class of the errors that tilepy raises for a kernel."""
