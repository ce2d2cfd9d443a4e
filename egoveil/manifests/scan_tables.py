"""The tables that detection and tracking fill. Boxes are pixels of the canonical picture."""

import pyarrow as pa

from egoveil.manifests.base import column

FRAME = column("frame", pa.int32(), "canonical frame, from 0")
LABEL = column("label", pa.string(), "what it is: face or plate, or what a reviewer named")
CORNERS = [
    column("x0", pa.int16(), "first column, px"),
    column("y0", pa.int16(), "first row, px"),
    column("x1", pa.int16(), "one past the last column, px"),
    column("y1", pa.int16(), "one past the last row, px"),
]

# Exactly the rectangles that are filled, sorted by frame and track: one per track and frame.
MASKS = pa.schema(
    [
        FRAME,
        column("track", pa.int32(), "the same for one object through time"),
        LABEL,
        *CORNERS,
        column("origin", pa.string(), "model or person"),
        column("score", pa.float32(), "the detector's 0..1 in this frame; null where carried"),
    ]
)

# Every detection, including those too weak to be masked.
SIGHTINGS = pa.schema(
    [
        FRAME,
        LABEL,
        *CORNERS,
        column("score", pa.float32(), "the detector's 0..1"),
        column("masked", pa.bool_(), "whether it became a mask"),
    ]
)

# How the whole picture moved since the frame before. Zero where a source frame repeats.
MOTION = pa.schema(
    [
        FRAME,
        column("dx_px", pa.float32(), "of the picture's centre, to the right"),
        column("dy_px", pa.float32(), "of the picture's centre, downwards"),
        column("roll_rad", pa.float32(), "of the picture's content, clockwise"),
        column("zoom", pa.float32(), "ratio of sizes; above 1 the content grew"),
    ]
)
