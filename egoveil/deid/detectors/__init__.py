"""Detectors, behind one interface."""

from typing import Protocol

from egoveil.deid.picture import Array, Picture

LABELS = ("face", "plate")


class Detector(Protocol):
    def detect(self, picture: Picture) -> Array:
        """Rows of x0, y0, x1, y1, score and index into LABELS. Boxes may overhang the picture.

        Include weak candidates: the tracker weighs scores of 0..1 over time, and decides.
        """
        ...
