"""What every stored record is built from."""

import hashlib
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

FPS = 30


class Frozen(BaseModel):
    # Validators are built on first use: most workers need only a few of them.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Span(Frozen):
    """Canonical frames [start_frame, end_frame), and why they are withheld."""

    start_frame: int
    end_frame: int
    reason: str


def content_key(*parts: Any) -> str:
    """A name for work that depends on `parts` and on nothing else."""
    return hashlib.sha256(to_json(parts, bytes_mode="hex")).hexdigest()[:32]


def column(name: str, kind: pa.DataType, meaning: str) -> pa.Field:
    """A table's column. Its meaning, with the unit, travels in the file."""
    return pa.field(name, kind, metadata={"description": meaning})
