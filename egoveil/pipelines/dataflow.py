"""Beam's Dataflow runner: what its options must hold before Beam is allowed to see them."""

import logging
import re
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from egoveil.errors import EgoveilError, UsageError
from egoveil.pipelines.graph import beam

ACCELERATOR = "type:nvidia-l4;count:1;install-nvidia-driver"
BUCKET = r"gs://[a-z0-9][a-z0-9._-]{1,220}[a-z0-9](/.*)?"


def has_google_libraries() -> bool:
    try:
        return bool(find_spec("google.cloud.dataflow"))
    except ModuleNotFoundError:
        return False


def faults_in(given: dict[str, Any]) -> list[str]:
    """Beam would make a bucket, or ask `gcloud`, for what is missing: even in a dry run."""
    faults = [f"give --{name}" for name in ("project", "region") if not given[name]]
    for name in ("temp_location", *(["staging_location"] if given["staging_location"] else ())):
        if not re.fullmatch(BUCKET, given[name] or ""):
            faults.append(f"give --{name} as gs://bucket/folder")
    if not given["sdk_container_image"]:
        faults.append("give --sdk_container_image, which holds egoveil and its way to S3")
    service = (given["dataflow_service_options"] or []) + (given["experiments"] or [])
    if any(option.startswith("worker_accelerator") for option in service):
        faults.append("name the GPU by --resource_hint accelerator=..., not by worker_accelerator")
    if given["streaming"] or given["template_location"]:
        faults.append("leave out --streaming and --template_location: this is one batch job")
    if not has_google_libraries():
        faults.append("install egoveil with its extra `dataflow`")
    return faults


class Dataflow:
    shares_files = False

    def __init__(self, options: Any) -> None:
        kinds, given = beam.options.pipeline_options, options.get_all_options()
        if faults := faults_in(given):
            raise UsageError(f"For Dataflow, {'; '.join(faults)}. See docs/clusters.md.")
        self.options, self.is_dry = options, bool(given["dry_run"])
        # Beam would give a GPU to every step.
        hints = dict(hint.partition("=")[::2] for hint in given["resource_hints"])
        self.accelerator: str | None = hints.pop("accelerator", ACCELERATOR)
        options.view_as(kinds.StandardOptions).resource_hints = list(map("=".join, hints.items()))
        # One process on each machine, which starts the workers: else each would load the models.
        options.view_as(kinds.DebugOptions).add_experiment("no_use_multiple_sdk_containers")
        if given["sdk_location"] == "default":
            options.view_as(kinds.SetupOptions).sdk_location = "container"
        if self.is_dry:
            options.view_as(kinds.GoogleCloudOptions).no_auth = True

    def run(self, make: Callable[[Any], Any], size: int, items: int) -> Any:
        if not self.is_dry:  # the job's id, its page in the console, and the service's messages
            logging.getLogger("apache_beam.runners.dataflow").setLevel(logging.INFO)
        try:
            empty = beam.Pipeline(options=self.options)
        except ValueError as error:
            raise UsageError(" ".join(str(error).split())) from None
        try:
            job = make(empty).run()
            try:
                job.wait_until_finish()
            except KeyboardInterrupt:
                job.cancel()  # it would go on, and be paid for
                raise
        except Exception as error:  # Google's libraries have no error class in common
            raise EgoveilError(f"Dataflow did not finish the job: {error}") from error
        return job

    def close(self) -> None:
        pass
