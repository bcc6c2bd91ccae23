"""A model on OpenAI-compatible servers. Knows nothing of local models."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolkit.backends.server.backend import ServerBackend

__all__ = ["ServerBackend"]


def __getattr__(name: str) -> "type[ServerBackend]":
    """Every run uses `secrets`, and only one on a server should wait for the HTTP client's import."""
    if name != "ServerBackend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from toolkit.backends.server.backend import ServerBackend

    return ServerBackend
