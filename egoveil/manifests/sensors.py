"""IMU and gaze tables, and what is known about them."""

from typing import Literal

import pyarrow as pa

from egoveil.manifests.base import Frozen, column

TIME = column("time_s", pa.float64(), "seconds on the canonical clock: frame n is at n / 30")
AXES = {"x": "left", "y": "back", "z": "up"}
IMU = pa.schema(
    [TIME]
    + [column(f"accl_{a}", pa.float32(), f"m/s², axis pointing {way}") for a, way in AXES.items()]
    + [column(f"gyro_{a}", pa.float32(), f"rad/s, axis pointing {way}") for a, way in AXES.items()]
)
GAZE = pa.schema(
    [
        TIME,
        column("x", pa.float32(), "0..1 of the canonical picture's width, from the left"),
        column("y", pa.float32(), "0..1 of the canonical picture's height, from the top"),
        column("confidence", pa.float32(), "0..1"),
    ]
)


class Intrinsics(Frozen):
    """The lens as its maker calibrated it, for a picture of this size before any turn."""

    model: Literal["radial", "fisheye"]  # OpenCV's two
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...]  # in OpenCV's order


class Sync(Frozen):
    """The gyro against the motion of the picture."""

    status: Literal["ok", "flagged", "unknown"] = "unknown"
    offset_s: float | None = None  # IMU time minus picture time of one movement
    confidence: float | None = None  # 0..1
    at_s: float | None = None  # where a flagged offset was measured


class Sensors(Frozen):
    """The whole tables. A render names copies without the blanked spans."""

    key: str = ""  # names everything that the rest was made from
    imu_path: str | None = None
    gaze_path: str | None = None
    errors: tuple[str, ...] = ()  # what could not be read. These name private files
    sync: Sync | None = None  # None without an IMU
    intrinsics: Intrinsics | None = None
    time_lapse: bool = False
    speedup: float | None = None  # of a time-lapse: real seconds in one second of video
