"""What the processes of tests/capped.py find imported."""

import importlib

for name in (
    "bs4",
    "egoveil.partner",
    "egoveil.pipelines.release_graph",
    "egoveil.pipelines.run_graph",
    "egoveil.portal.serve",
    "onnxruntime",
    "pandas",
    "tests.test_limits",
    "tests.test_mutations",
    "tests.test_soak",
):
    importlib.import_module(name)
