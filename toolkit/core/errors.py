"""The errors a user is meant to read. The command line prints any of them as one line, with no traceback."""

from typing import Any

SO_FAR = "The result so far is in sys.last_value.partial."


class EvalbookError(Exception):
    """Something the user can put right; the message says what."""

    partial: Any = None  # the result so far, if it broke off long work

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the traceback."""
        return [f"{type(self).__name__}: {self}", *[SO_FAR] * (self.partial is not None)]


class InputError(EvalbookError, ValueError):
    """A file, argument or setting is not usable."""


class MissingFileError(InputError, FileNotFoundError):
    """A file or folder that was named is not there."""


class NewerFormatError(InputError):
    """A file was written by a later release, so it is not damaged and must not be passed over."""


class UnknownNameError(InputError, KeyError):
    """There is no suite or task of that name."""

    __str__ = Exception.__str__  # KeyError's own would put the message in quotes


class NotARunError(InputError):
    """The file is sound JSON, in none of the layouts that hold a run."""


class NotComparableError(InputError):
    """Two models cannot be compared in the way that was asked for."""


class BackendError(EvalbookError, RuntimeError):
    """The model cannot be loaded or reached, or gave no usable result."""


class GraderError(EvalbookError, RuntimeError):
    """The grader failed, which says nothing about the reply."""
