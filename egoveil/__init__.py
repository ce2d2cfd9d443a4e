"""egoveil turns head-mounted camera footage into a dataset that is safe to share."""

import os

# onnxruntime reads this when it is imported. Nothing leaves the machine by itself.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
