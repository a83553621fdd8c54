"""Errors as a user is told of them."""

import os


class Failed(Exception):
    """A job gave no answer. The message is for the user."""


def describe_error(error: Exception) -> str:
    if isinstance(error, Failed):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    if os.environ.get("OCCLUM_TRACEBACK"):
        import traceback

        traceback.print_exception(error)
    return f"internal error: {type(error).__name__}: {error}"
