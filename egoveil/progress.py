"""How long work says that it is alive, and how far it has come."""

from collections.abc import Callable

_listener: Callable[[int], None] | None = None


def listen(listener: Callable[[int], None] | None) -> None:
    global _listener
    _listener = listener


def tick(frames: int = 0) -> None:
    """Call this in every long loop: a worker that stays silent is taken to hang, and is ended."""
    if _listener:
        _listener(frames)
