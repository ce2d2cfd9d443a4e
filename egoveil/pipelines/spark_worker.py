"""The program that a Spark executor starts for Beam's PROCESS environment.

Beam's own is written in Go, and comes only in its images. This one installs nothing: egoveil is
already where it runs.
"""

import argparse
import os
import sys

from egoveil.storage.s3 import scratch_folder


def main() -> None:
    parser = argparse.ArgumentParser(description="Started by Spark, for egoveil's jobs.")
    for name in ("id", "provision_endpoint"):
        parser.add_argument(f"--{name}", required=True)
    given, _ = parser.parse_known_args()
    # Java throws away what we print, and that includes why we could not start.
    log = scratch_folder("") / "spark-worker.log"
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600), 2)

    import grpc
    from apache_beam.portability.api import beam_provision_api_pb2 as messages
    from apache_beam.portability.api import beam_provision_api_pb2_grpc as services
    from apache_beam.runners.worker import sdk_worker_main
    from google.protobuf import json_format, text_format

    with grpc.insecure_channel(given.provision_endpoint) as channel:
        request, who = messages.GetProvisionInfoRequest(), [("worker_id", given.id)]
        job = services.ProvisionServiceStub(channel).GetProvisionInfo(request, metadata=who).info
    os.environ.update(
        WORKER_ID=given.id,
        PIPELINE_OPTIONS=json_format.MessageToJson(job.pipeline_options),
        RUNNER_CAPABILITIES=" ".join(job.runner_capabilities),
        CONTROL_API_SERVICE_DESCRIPTOR=text_format.MessageToString(job.control_endpoint),
        LOGGING_API_SERVICE_DESCRIPTOR=text_format.MessageToString(job.logging_endpoint),
    )
    try:
        sdk_worker_main.main(sys.argv)
    finally:
        # The executor has gone. Python would wait for the steps under way, whose results are lost.
        os._exit(0)
