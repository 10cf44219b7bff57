"""The library's exceptions. Each message states the cause and what to change, so no traceback is needed."""

__all__ = ["InputError", "SolveError", "TooLargeError"]


class InputError(ValueError):
    """A file, an array or a parameter value is invalid."""


class SolveError(ArithmeticError):
    """A linear solve failed, or did not reach the required accuracy."""


class TooLargeError(MemoryError):
    """A problem exceeds the device's memory or a solver's size limit. It is raised before any work starts."""
