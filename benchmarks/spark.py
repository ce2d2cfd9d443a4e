"""Spark with a master and two workers, beside the local runner. Everything is kept on S3.

    cluster/spark.sh try python -m benchmarks.spark [same] [speed] [spread] [kill-job] [kill-worker]

With no name it does them all. It stops at the first promise that is broken.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import psutil

from egoveil.manifests.dataset import Dataset
from egoveil.pipelines.run import run
from egoveil.storage import Store
from egoveil.transforms.demo import film
from tests.cluster_tools import every_job, hashes, make_footage
from tests.tools import ffmpeg

SPARK = [
    "--runner=SparkRunner",
    "--spark_master_url=spark://127.0.0.1:7077",
    f"--spark_job_server_jar={os.environ.get('EGOVEIL_SPARK')}/job-server.jar",
]
KILLED_S, KILL_AFTER_SEGMENTS = 96, 3


def new_place():
    return f"s3://trial/{uuid.uuid4().hex}"


def uploaded(folder):
    store = Store(new_place())
    for path in Store(str(folder)).files():
        store.copy(f"{folder}/{path}", path)
    return store.root


def long_street(folder, seconds, size):
    """The demo's street, over and over, with sound."""
    if not (street := folder / "street.mp4").exists():
        film(street, folder / "labels.csv", seed=1, frames=150, size=size)
    out = Path(tempfile.mkdtemp(dir=folder), "long.mp4")
    ffmpeg("-stream_loop -1 -i", street, f"-f lavfi -i sine -t {seconds} -c:v copy", out)
    return uploaded(out.parent)


def start(source, dataset, options):
    command = [sys.executable, "-m", "egoveil", "run", source, "--dataset", dataset, *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def workers():
    ours = psutil.process_iter(["cmdline"])
    return [x for x in ours if "org.apache.spark.deploy.worker.Worker" in (x.info["cmdline"] or ())]


def timed(source, options):
    dataset, started = new_place(), time.monotonic()
    assert start(source, dataset, options).wait() == 0
    return dataset, time.monotonic() - started


def spread(folder, args):
    machines, spent_s = workers(), Counter()
    job = start(long_street(folder, args.seconds, args.size), new_place(), SPARK)
    while job.poll() is None:
        for machine in machines:
            for child in machine.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if "egoveil.pipelines.worker" in child.cmdline():
                        spent_s[machine.pid] = round(sum(child.cpu_times()[:2]))
        time.sleep(0.5)
    print(f"spread: CPU seconds of each worker's video process: {sorted(spent_s.values())}")
    assert job.returncode == 0 and max(spent_s.values()) < 0.75 * spent_s.total()


def same(folder, args):
    from tests.slowfast_tools import write_weights

    (folder / "weights").mkdir()
    write_weights(folder / "weights/w.pyth")
    footage = uploaded(make_footage(folder / "footage"))
    weights = f"{uploaded(folder / 'weights')}/w.pyth"
    here, there = (every_job(footage, new_place(), weights, *how) for how in ([], SPARK))
    assert there == here, (there, here)
    assert not there["opened"] and not there["left"]
    print(
        f"same: {len(there['dataset'])} files of the dataset, the features and "
        f"{len(there['released'])} released files are identical. Counters: {there['counters']}"
    )


def speed(folder, args):
    short, long = (long_street(folder, seconds, args.size) for seconds in (1, args.seconds))
    seconds, made = {}, []
    for name, options in (("local", []), ("Spark", SPARK)):
        _, start_up_s = timed(short, options)
        dataset, whole_s = timed(long, options)
        seconds[name] = whole_s - start_up_s
        made.append(hashes(dataset))
        print(f"speed: {name} {whole_s:.1f} s, {start_up_s:.1f} s for 1 s of video")
    assert made[0] == made[1]
    print(f"speed: start-up aside, Spark takes {seconds['Spark'] / seconds['local']:.2f} times")


def segments_in(dataset):
    return sum(path.endswith("-masks.parquet") for path in Dataset(dataset).files("work"))


@contextlib.contextmanager
def midway(folder, args):
    """A job that has finished some segments. Afterwards its dataset must equal the local one."""
    source, dataset = long_street(folder, KILLED_S, args.size), new_place()
    wanted = hashes(run(source, new_place()).dataset)
    job = start(source, dataset, SPARK)
    while segments_in(dataset) < KILL_AFTER_SEGMENTS:
        assert job.poll() is None
        time.sleep(0.2)
    yield source, dataset, job
    made = hashes(dataset)
    assert {path: x for path, x in made.items() if not path.startswith("jobs/")} == wanted


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_job(folder, args):
    with midway(folder, args) as (source, dataset, job):
        started = [*psutil.Process(job.pid).children(recursive=True)]
        started += [child for one in workers() for child in one.children(recursive=True)]
        job.kill()
        deadline = time.monotonic() + 60
        while alive := list(filter(is_alive, started)):
            assert time.monotonic() < deadline, alive
            time.sleep(0.2)
        kept, summary = segments_in(dataset), run(source, dataset, beam_options=SPARK)
        redone = summary.counters["frames"]
        assert summary.ok and redone == summary.done[0].num_frames - 240 * kept
    print(f"kill-job: {kept} segments were kept, and the rerun scanned the other {redone} frames")


def kill_worker(folder, args):
    with midway(folder, args) as (_, dataset, job):
        workers()[0].kill()  # and with it all on its machine, whose first process it is
        done = segments_in(dataset)
        assert job.wait() == 0 and len(workers()) == 1
    print(f"kill-worker: killed after {done} segments. The dataset equals the local one")


def main():
    every = same, speed, spread, kill_job, kill_worker
    parts = {part.__name__.replace("_", "-"): part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seconds", type=int, default=600, help="of video, for speed and spread")
    parser.add_argument("--size", type=int, nargs=2, default=(256, 144), help="width and height")
    args = parser.parse_args()
    if os.environ.get("AWS_ACCESS_KEY_ID") != "trial":  # it kills the workers that it finds
        parser.error("run it through cluster/spark.sh try")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.parts or parts:
            parts[name](Path(folder), args)


if __name__ == "__main__":
    main()
