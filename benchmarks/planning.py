"""Time all that the submitting machine does for a very large run on a cluster. Linux only.

    python -m benchmarks.planning FOLDER [RECORDINGS]

FOLDER is filled once with empty stand-ins for videos, and a sheet that names each. The clock runs
from listing them until the graph is built and its items are in the dataset. Nothing is submitted.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

PER_SITE = 5000


def fill(folder, recordings):
    for first in range(0, recordings, PER_SITE):
        site, rows = folder / f"site-{first // PER_SITE}", ["file,participant_id,consent,site"]
        for number in range(first, min(first + PER_SITE, recordings)):
            video = site / f"day-{number // 100}" / f"walk-{number}.mp4"
            video.parent.mkdir(parents=True, exist_ok=True)
            with video.open("wb") as file:
                file.truncate(10**8 + number)
            rows.append(f"{video.relative_to(site)},p{number // 100},masked,{site.name}")
        (site / "recordings.csv").write_text("\n".join(rows))


class Unsubmitted:
    """In place of Spark or Dataflow."""

    accelerator, is_dry, shares_files = None, False, True

    def run(self, make, size, items):
        from egoveil.pipelines.graph import local_pipeline

        graph_bytes = make(local_pipeline()).to_runner_api().ByteSize()
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        print(
            f"{items:,} recordings: {time.monotonic() - self.started:.1f} s, "
            f"{time.process_time() - self.started_cpu:.1f} s of CPU, {peak_mb:.0f} MB, "
            f"a graph of {graph_bytes / 1000:.0f} kB"
        )
        sys.exit()


def main():
    folder = Path(sys.argv[1]).absolute()
    if not folder.exists():
        fill(folder, int(sys.argv[2]) if sys.argv[2:] else 100_000)
    service = Unsubmitted()
    service.started, service.started_cpu = time.monotonic(), time.process_time()
    from egoveil.collecting import seldom_collecting
    from egoveil.pipelines import masking
    from egoveil.pipelines.cluster import ClusterJob

    with tempfile.TemporaryDirectory() as dataset, seldom_collecting():  # as in any job
        inputs = masking.gather_inputs([str(folder)], dataset)
        masking.mask(ClusterJob(service, 1000, None), dataset, inputs, masking.Choices())


if __name__ == "__main__":
    main()
