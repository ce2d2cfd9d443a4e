"""The tables of a release. The writer, `verify`, the card and the docs all take them from here."""

import pyarrow as pa

from egoveil.manifests import features, scan_tables, sensors
from egoveil.manifests.base import column
from egoveil.manifests.camera_columns import CAMERA_COLUMNS

TEXT = pa.string()
VIDEO_UID = column("video_uid", TEXT, "the video")
PARTICIPANT = column("participant_id", TEXT, "the wearer's pseudonym, the same in every version")
SITE = column("site", TEXT, "who collected it, or null")
SPAN = [
    column("start_frame", pa.int64(), "first frame, counted in the video from 0"),
    column("end_frame", pa.int64(), "one past the last frame"),
    column("start_s", pa.float64(), "start_frame / 30, seconds"),
    column("end_s", pa.float64(), "end_frame / 30, seconds"),
]
NO_AUDIO_CONSENT = "no consent to sound"


def table(meaning: str, *columns: pa.Field) -> pa.Schema:
    return pa.schema(columns, metadata={"description": meaning})


MANIFESTS = {
    "videos": table(
        "A row for each video. Paths are relative to the version's folder.",
        column("video_uid", TEXT, "the same in every version"),
        PARTICIPANT,
        SITE,
        column("scenarios", pa.list_(TEXT), "what the wearer was doing"),
        column("camera", TEXT, "the kind of camera, as its files show"),
        column("device", TEXT, "the camera as the site named it, or null"),
        column("year", pa.int32(), "of recording, or null"),
        column("group", TEXT, "a pseudonym that the cameras of one scene share, or null"),
        column("fps", pa.int32(), "always 30: frame n is at n / 30 s"),
        column("num_frames", pa.int64(), "frames"),
        column("duration_s", pa.float64(), "num_frames / 30, seconds"),
        column("width", pa.int32(), "px"),
        column("height", pa.int32(), "px"),
        column("stereo", pa.bool_(), "whether it holds two eyes side by side"),
        column("faces", TEXT, "masked, or consented where everyone shown agreed to be seen"),
        column("audio", TEXT, "present, withheld or not recorded"),
        column("audio_channels", pa.int32(), "of AAC at 48 kHz; 0 unless audio is present"),
        column("video_path", TEXT, "the MP4"),
        column("video_540_path", TEXT, "a copy whose short side is at most 540 px, or null"),
        column("masks_path", TEXT, "the rectangles that were filled"),
        column("imu_path", TEXT, "IMU samples, or null"),
        column("gaze_path", TEXT, "gaze samples, or null"),
        column(
            "features_path", TEXT, "SlowFast features, float32 .npy of (windows, 2304); or null"
        ),
        column("windows_path", TEXT, "the frames that each row of the features stands for"),
        column("features_weights_sha256", TEXT, "of the checkpoint that they were computed with"),
        column("sensors_damaged", pa.bool_(), "whether some IMU or gaze data could not be read"),
        *CAMERA_COLUMNS,
    ),
    "components": table(
        "The camera files that each video was joined from.",
        VIDEO_UID,
        column("component", pa.int32(), "the file's place in the video, from 0"),
        column("source_id", TEXT, "a pseudonym of its content: equal for duplicate uploads"),
        *SPAN,
    ),
    "redactions": table(
        "What was withheld on purpose. Anything else that is black or silent was recorded so.",
        VIDEO_UID,
        column("withheld", TEXT, "all (black, silent, no masks, IMU or gaze) or sound"),
        column("reason", TEXT, "who asked for it, or why"),
        *SPAN,
    ),
    "clips": table(
        "Frames [start_frame, end_frame) of a video. A clip has its video's split.",
        column("clip_uid", TEXT, "the same for the same frames in every version"),
        VIDEO_UID,
        *SPAN,
        column("clip_path", TEXT, "the MP4; its frame 0 is the video's start_frame"),
        column("clip_540_path", TEXT, "a copy whose short side is at most 540 px, or null"),
    ),
    "groups": table(
        "Cameras of one scene. Scene time = video time + offset_s.",
        column("group", TEXT, "as in videos"),
        VIDEO_UID,
        column("status", TEXT, "of its sound: matched, no match, no sound or not measured"),
        column("clock", pa.int32(), "offsets compare only within one group and clock; or null"),
        column("offset_s", pa.float64(), "scene time at this video's frame 0, seconds; or null"),
        column("drift_ppm", pa.float64(), "µs that the offset grows in each second"),
        column("confidence", pa.float64(), "0..1"),
    ),
    "participants": table(
        "A row for each wearer.",
        PARTICIPANT,
        SITE,
        column("videos", pa.int64(), "how many they recorded"),
        column("duration_s", pa.float64(), "of those videos together, seconds"),
    ),
    "demographics": table(
        "Self-reported, and given only as totals. No group has fewer than 5 people.",
        column("attribute", TEXT, "such as age or gender"),
        column("value", TEXT, "an answer, or `other` for the small groups together"),
        column("participants", pa.int64(), "people"),
    ),
    "splits": table(
        "A row for each video and family. A video keeps its split in every version.",
        VIDEO_UID,
        column("family", TEXT, "em, fho or av; epic; or fold_1 to fold_3"),
        column("split", TEXT, "train, val or test; for epic, train, test_seen or test_unseen"),
    ),
    "files": table(
        "Every file of the version but release.json and this table, whose hash is in release.json.",
        column("path", TEXT, "relative to the version's folder"),
        column("kind", TEXT, "such as video, clip, imu or document"),
        column("video_uid", TEXT, "the video that it comes from; null for a document"),
        column("size_bytes", pa.int64(), "bytes"),
        column("sha256", TEXT, "in hexadecimal"),
    ),
}

# A file of each of these kinds belongs to one video.
PER_VIDEO = {
    "masks": table(
        "The rectangles that were filled, by frame. Their pixels are not the scene's.",
        scan_tables.FRAME,
        column("label", TEXT, "such as face, plate or screen"),
        *scan_tables.CORNERS,
    ),
    "imu": table("Sorted by time. A cell is null where that sensor gave nothing.", *sensors.IMU),
    "gaze": table("Sorted by time. Positions can leave 0..1.", *sensors.GAZE),
    "windows": table("A row for each row of features/VIDEO_UID.npy.", *features.WINDOWS),
}


def meaning(described: pa.Field | pa.Schema) -> str:
    return str(described.metadata[b"description"].decode())


def type_name(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"list of {type_name(kind.value_type)}"
    if pa.types.is_struct(kind):
        return f"({', '.join(field.name for field in kind)})"
    return {"float": "float32", "double": "float64"}.get(str(kind), str(kind))


def as_markdown(schema: pa.Schema) -> str:
    rows = [f"| `{x.name}` | {type_name(x.type)} | {meaning(x)} |" for x in schema]
    about = [meaning(schema), ""] if schema.metadata else []
    return "\n".join([*about, "| Column | Type | Meaning |", "|---|---|---|", *rows])
