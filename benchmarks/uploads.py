"""Uploads and S3, against SeaweedFS on loopback. Linux only.

python -m benchmarks.uploads speed FOLDER     egoveil upload beside boto3's upload_file
python -m benchmarks.uploads kills FOLDER     kill -9 the sender, and then the portal
python -m benchmarks.uploads list FOLDER      5,000 recordings
python -m benchmarks.uploads run VIDEO        egoveil run on S3 and on a folder

FOLDER is made if it is not there, and is used again by the next call.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from egoveil import partner, storage
from egoveil.manifests import uploads
from egoveil.manifests.dataset import open_dataset
from egoveil.partner.sending import PARALLEL, Progress
from egoveil.portal.accounts import open_accounts
from egoveil.portal.uploads.tokens import add_token
from egoveil.transforms.cameras import find
from egoveil.transforms.inputs import uploaded
from egoveil.transforms.standing import standings
from tests.s3 import answers, find_weed, free_ports, seaweed

SIZE_BYTES = 2 << 30
RECORDINGS = 5000
EGOVEIL = [sys.executable, "-m", "egoveil"]
HEADER = "file,participant_id,consent\n"
BOTO3 = "import boto3, sys; boto3.client('s3').upload_file(sys.argv[1], 'tests', 'boto3/long.mp4')"


def long_card(folder):
    if not folder.exists():
        folder.mkdir(parents=True)
        with (folder / "long.mp4").open("wb") as file:
            for _ in range(SIZE_BYTES >> 20):
                file.write(os.urandom(1 << 20))
        (folder / "recordings.csv").write_text(f"{HEADER}long.mp4,P1,masked\n")
    return folder / "long.mp4"


def peak_mb(pid):
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def timed(*command):
    """Seconds, and peak memory in MB."""
    started, peak = time.monotonic(), 0
    with subprocess.Popen(map(str, command), stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            peak = max(peak, peak_mb(child.pid))
            time.sleep(0.02)
    assert child.returncode == 0
    return time.monotonic() - started, peak


class Portal:
    def __init__(self, dataset):
        self.dataset, (self.port,) = open_dataset(dataset, create=True), free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"
        self.token = add_token(open_accounts(self.dataset), "site")
        self.start()

    def start(self):
        command = [*EGOVEIL, "serve", "--dataset", self.dataset.root, "--port", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while not answers(self.port):
            assert self.process.poll() is None
            time.sleep(0.05)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def portal_on(kind, scratch):
    name = uuid.uuid4().hex
    os.environ["XDG_CACHE_HOME"] = str(scratch / f"cache-{name}")  # no hash is known beforehand
    portal = Portal(f"s3://tests/{name}" if kind == "S3" else scratch / name)
    try:
        yield portal
    finally:
        portal.kill()
        portal.dataset.erase("uploads")


def speed(folder, scratch):
    storage.sha256(str(video := long_card(folder)))  # so that nobody waits for the disk
    for kind in ("S3", "a folder"):
        os.sync()
        if kind == "S3":
            boto3_s, _ = timed(sys.executable, "-c", BOTO3, video)
            storage.Store("s3://tests").erase("boto3")
            print(f"boto3 upload_file: {boto3_s:.1f} s, {SIZE_BYTES / boto3_s / 1e6:.0f} MB/s")
            os.sync()
        with portal_on(kind, scratch) as portal:
            to_portal = "--server", portal.url, "--token", portal.token
            own_s, own_mb = timed(*EGOVEIL, "upload", folder, *to_portal)
            portal_mb = peak_mb(portal.process.pid)
            print(
                f"egoveil upload to {kind}: {own_s:.1f} s, {boto3_s / own_s:.2f} of boto3's speed; "
                f"peak {own_mb:.0f} MB in the sender, {portal_mb:.0f} in the portal",
                flush=True,
            )


def send_counting(folder, url, token, counter):
    class Counting(Progress):
        def sent(self, url, size_bytes):
            super().sent(url, size_bytes)
            with self.lock:
                counter.value += max(size_bytes, 0)

    assert partner.upload(folder, url, token, progress=Counting()).ok


def kill_one(victim, folder, portal):
    """Bytes that were sent twice."""
    spawn = multiprocessing.get_context("spawn")
    counter = spawn.Value("q", 0, lock=False)
    arguments = folder, portal.url, portal.token, counter
    (sender := spawn.Process(target=send_counting, args=arguments)).start()
    while counter.value < 0.45 * SIZE_BYTES:
        assert sender.is_alive()
        time.sleep(0.005)
    (sender if victim == "sender" else portal).kill()
    assert not uploaded(portal.dataset).recordings
    if victim == "sender":
        sender.join()
        (sender := spawn.Process(target=send_counting, args=arguments)).start()
    else:
        portal.start()
    sender.join()
    assert sender.exitcode == 0
    return counter.value - SIZE_BYTES


def kills(folder, scratch):
    sha256 = storage.sha256(str(long_card(folder)))
    for kind in ("a folder", "S3"):
        for victim in ("sender", "portal"):
            with portal_on(kind, scratch) as portal:
                parts = kill_one(victim, folder, portal) / uploads.part_bytes(SIZE_BYTES)
                (found,) = uploaded(portal.dataset).recordings
                assert storage.sha256(found.source) == sha256
            resent = f"{parts:.1f} parts sent twice, of {PARALLEL} in flight"
            print(f"{victim} killed, on {kind}: {resent}; the bytes match", flush=True)


@contextmanager
def clocked(what):
    started = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - started:.1f} s", flush=True)


def listing(folder, scratch):
    names = [f"P{n % 50}/{n}.mp4" for n in range(RECORDINGS)]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    rows = "".join(f"{name},{name.split('/')[0]},masked\n" for name in names)
    (folder / "recordings.csv").write_text(HEADER + rows)
    with portal_on("S3", scratch) as portal:
        with clocked(f"upload {RECORDINGS:,} tiny recordings to S3"):
            assert partner.upload(folder, portal.url, portal.token).new == RECORDINGS
        with clocked("list them for the page or for status"):
            found = standings(portal.dataset, [], cache=(cache := {}))
        with clocked("list them for the page again"):
            assert standings(portal.dataset, [], cache=cache) == found
        assert Counter((x.name, x.state) for x in found) == {(x, "received"): 1 for x in names}
        with clocked("list them for run"):
            sources = {one.source for one in uploaded(portal.dataset).recordings}
        with clocked("find them under an s3:// input"):
            assert {one.source for one in find([portal.dataset.root]).recordings} == sources
        assert len(sources) == RECORDINGS


def cpu_s():
    """Of our children that have ended, and of those that have not: the S3 server."""
    living = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    ticks = (Path(f"/proc/{pid}/stat").read_text().split(")")[1].split()[11:13] for pid in living)
    ended_s = os.times().children_user + os.times().children_system
    return ended_s + sum(int(n) for pair in ticks for n in pair) / os.sysconf("SC_CLK_TCK")


def run(video, scratch):
    def cost(source, dataset):
        before_s = cpu_s()
        return timed(*EGOVEIL, "run", source, "--dataset", dataset)[0], cpu_s() - before_s

    storage.Store("s3://tests").copy(str(video), f"in/{video.name}")
    for turn in range(2):
        on_disk = cost(video, scratch / f"run-{turn}")
        on_s3 = cost("s3://tests/in", f"s3://tests/run-{turn}")
        for what, disk_s, s3_s in zip(("wall", "CPU"), on_disk, on_s3, strict=True):
            ratio = s3_s / disk_s
            print(f"{what}: folder {disk_s:.1f} s, S3 {s3_s:.1f} s: {ratio:.2f} times", flush=True)


if __name__ == "__main__":
    jobs = {"speed": speed, "kills": kills, "list": listing, "run": run}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("path", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, seaweed(find_weed(), Path(temporary)):
        os.environ["EGOVEIL_ACCOUNTS"] = f"{temporary}/accounts.sqlite"
        time.sleep(16)  # until then, SeaweedFS makes writers wait for a new volume
        jobs[given.job](given.path.absolute(), Path(temporary))
