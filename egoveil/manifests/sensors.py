"""IMU and gaze tables, and what is known about them."""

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


class Sensors(Frozen):
    """The whole tables. A render names copies without the blanked spans."""

    imu_path: str | None = None
    gaze_path: str | None = None
