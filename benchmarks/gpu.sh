#!/usr/bin/env bash
# The GPU tests and benchmarks, within 10 minutes. They need no file beyond this checkout.
# docs/detectors.md says what to install. The figures are printed even if a test fails.
set -uo pipefail
cd "$(dirname "$0")/.."

nvidia-smi --query-gpu=name,memory.total,driver_version --format=csv || exit 2
status=0
EGOVEIL_NEED_GPU=1 timeout 240 python -m pytest tests/test_gpu.py -ra || status=1
timeout 330 python -m benchmarks.gpu || status=1
exit $status
