"""Hashing an object of the user's once, for as long as none of their code has run. Knows nothing of the hash.

No longer is safe: a write through `.data` or NumPy leaves no mark on a tensor.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Subject = TypeVar("Subject")
Hash = TypeVar("Hash")
_known: ContextVar[dict[tuple[object, int], tuple[object, Any]] | None] = ContextVar("known", default=None)


@contextmanager
def unchanging() -> Iterator[None]:
    """A block in which the caller does not have a turn."""
    token = _known.set({} if (outer := _known.get()) is None else outer)
    try:
        yield
    finally:
        _known.reset(token)


def once(describe: Callable[[Subject], Hash], subject: Subject) -> Hash:
    """`describe(subject)`, which is remembered to the end of an `unchanging` block."""
    if (known := _known.get()) is None:
        return describe(subject)
    if (key := (describe, id(subject))) not in known:
        known[key] = subject, describe(subject)  # held, so that its id is not used again
    return known[key][1]
