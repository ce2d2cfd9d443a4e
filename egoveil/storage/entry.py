"""A file as a listing shows it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    url: str
    size_bytes: int
    stamp: str  # changes whenever the content may have
    refusal: str | None = None  # why the file must not be opened
