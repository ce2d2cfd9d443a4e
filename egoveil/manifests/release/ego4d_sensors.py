"""IMU and gaze tables in the columns and units of Ego4D's CSV files."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from egoveil.manifests.base import FPS

EYES = [
    f"{part}{eye}{end}"
    for eye in "01"
    for part, end in (("eye_center", "_3d"), ("gaze_normal", ""))
]
UNFILLED = ["base_data", *(f"{name}_{axis}" for name in ["gaze_point_3d", *EYES] for axis in "xyz")]


def clocks(samples: pa.Table, starts_s: Sequence[float], unit: str) -> dict[str, object]:
    """`starts_s` are the canonical times at which the video's components start."""
    times_s = samples["time_s"].to_numpy()
    component = np.maximum(np.searchsorted(starts_s, times_s, side="right") - 1, 0)
    scale, digits = (1000, 3) if unit == "ms" else (1, 6)
    own_s = times_s - np.asarray(starts_s)[component]
    return {
        "component_idx": component,
        f"component_timestamp_{unit}": np.round(own_s * scale, digits),
        f"canonical_timestamp_{unit}": np.round(times_s * scale, digits),
    }


def imu(samples: pa.Table, starts_s: Sequence[float]) -> pa.Table:
    names = [f"{sensor}_{axis}" for sensor in ("gyro", "accl") for axis in "xyz"]
    return pa.table(clocks(samples, starts_s, "ms") | {name: samples[name] for name in names})


def gaze(samples: pa.Table, starts_s: Sequence[float]) -> pa.Table:
    measured = {
        "world_index": np.floor(samples["time_s"].to_numpy() * FPS + 1e-6),
        "confidence": samples["confidence"],
        "norm_pos_x": samples["x"],
        # Ego4D counts from the bottom.
        "norm_pos_y": pc.subtract(pa.scalar(1, pa.float32()), samples["y"]),
    }
    empty = dict.fromkeys(UNFILLED, pa.nulls(len(samples), pa.float32()))
    return pa.table(clocks(samples, starts_s, "s") | measured | empty)
