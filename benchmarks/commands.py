"""Time every command and the portal's main pages, on a study and on one ten times its size.

    python -m benchmarks.commands WEIGHTS    # of SlowFast: see docs/features.md

It prints the table in docs/commands.md. Memory is that of the largest process. Linux only.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.release import record_of
from benchmarks.uploads import EGOVEIL, Portal, peak_mb
from egoveil.manifests.review import Review
from egoveil.portal import web
from egoveil.portal.accounts import open_accounts
from egoveil.transforms.demo import film
from tests import made_cameras
from tests.annotation_tools import read_sheet, sheet
from tests.portal_tools import PASSWORD, client_for
from tests.release_tools import approve

STREET_FRAMES, NEON_FRAMES, OTHER_RECORDS, ROWS = 60, 32, 300, 2000  # of the small study
# A child's peak starts from its parent's, so a small process stands between.
METER = """import resource, subprocess, sys, time
started = time.monotonic()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.monotonic() - started, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024e-6)
sys.exit(status)"""
THINGS = [f"{a} {b}" for a in ("red", "small", "wet", "old") for b in ("cup", "pan", "lid", "jar")]


class Study:
    def __init__(self, folder, scale, results):
        self.folder, self.scale, self.results = folder, scale, results
        self.card, self.random = folder / "card", random.Random(scale)
        self.card.mkdir(parents=True)
        self.portal = Portal(folder / "study")
        self.dataset = self.portal.dataset
        self.at = "--dataset", self.dataset.root

    def timed(self, name, *arguments, typed=""):
        """Words of `name` before any comma are the command."""
        command = [*EGOVEIL, *name.partition(",")[0].split(), *map(str, arguments)]
        done = subprocess.run(
            [sys.executable, "-S", "-c", METER, *command],
            input=typed,
            capture_output=True,
            text=True,
            cwd=self.folder,
        )
        assert done.returncode == 0, f"{name}: {done.stderr}"
        self.note(f"`{name.replace(',', '`,', 1)}{'`' * (',' not in name)}", *done.stdout.split())

    def note(self, name, seconds, cpu_s, megabytes):
        self.results[name] += [
            f"{float(seconds):.2f}",
            f"{float(cpu_s):.2f}",
            f"{float(megabytes):.0f}",
        ]
        print(name, *self.results[name], file=sys.stderr)

    @contextmanager
    def in_portal(self, name):
        server, started = psutil.Process(self.portal.process.pid), time.monotonic()
        before_s = sum(server.cpu_times()[:2])
        yield
        cpu_s = sum(server.cpu_times()[:2]) - before_s
        self.note(name, time.monotonic() - started, cpu_s, peak_mb(server.pid))

    def table(self, name, header, row):
        return sheet(self.folder / name, header, *map(row, range(ROWS * self.scale)))

    def take_in(self):
        street, labels = self.card / "street.mp4", self.folder / "labels.csv"
        film(
            street, labels, seed=40 + self.scale, frames=STREET_FRAMES * self.scale, size=(640, 360)
        )
        made_cameras.native(
            self.card / "neon", made_cameras.NEON_SCENE, [(0, NEON_FRAMES * self.scale)]
        )
        if self.scale == 1:  # these have no input
            self.timed("--help"), self.timed("demo"), self.timed("models")
        self.timed("inspect", self.card)
        self.timed("upload --template", self.card)
        rows = ("street.mp4", "ann", "masked"), ("neon", "bo", "masked")
        sheet(self.card / "recordings.csv", "file participant_id consent", *rows)
        self.timed("upload --check", self.card)
        self.timed("tokens add", "north", *self.at)
        self.timed("upload --server", self.portal.url, self.card, "--token", self.portal.token)
        self.portal.kill()
        for number in range(OTHER_RECORDS * self.scale):
            record = record_of(number, OTHER_RECORDS * self.scale, self.folder / "away")
            facts = record.facts.model_copy(update={"group": None})
            record = record.model_copy(update={"review": Review(), "facts": facts})
            (own := Path(self.dataset.root, "recordings", record.video_uid)).mkdir(parents=True)
            (own / "record.json").write_text(record.model_dump_json())
        self.timed("run", *self.at)
        self.timed("run, with nothing to do", *self.at)
        self.timed("status", *self.at)
        by_wearer = {record.facts.participant_id: record for record in self.dataset.records()}
        self.street, self.neon = by_wearer["ann"], by_wearer["bo"]
        self.timed("evaluate", street, self.dataset.url(self.street.render.video_path), labels)
        self.timed("plot", self.neon.video_uid, *self.at)

    def review(self):
        uid = self.street.video_uid
        self.timed("users add", "rhea", "--all-sites", "--password", *self.at, typed=PASSWORD)
        self.timed("masks export", "masks.xml", "--video", uid, *self.at)
        self.timed(
            "masks import", "masks.xml", "--video", uid, "--user", "rhea", *self.at, typed=PASSWORD
        )
        served = web.Portal(self.dataset, open_accounts(self.dataset), None)
        self.portal.start()
        with client_for(served, self.portal.url, "admin", "administrator") as client:
            with self.in_portal("`serve`, from listening until the queue is whole"):
                while "still being read" in client.get("/review").text:
                    time.sleep(0.1)
            api = f"/api/recordings/{uid}"
            for name, paths in {
                "the queue": ["/review"],
                "a recording": [f"/review/{uid}", f"{api}/state", f"{api}/cards", f"{api}/misses"],
                "audits": ["/audit"],
                "uploads": ["/uploads"],
            }.items():
                with self.in_portal(f"The page of {name}"):
                    for path in paths:
                        client.get(path).raise_for_status()
        self.portal.kill()
        for record in (self.street, self.neon):
            approve(self.dataset, record.video_uid)

    def annotate(self):
        uids, pick = (self.street.video_uid, self.neon.video_uid), self.random.choice

        def span(n):
            start_s = self.random.uniform(0, NEON_FRAMES * self.scale / 30 - 1)
            return uids[n % 2], round(start_s, 3), round(start_s + 1, 3)

        said = self.table(
            "said.csv",
            "video_uid start_s text",
            lambda n: (*span(n)[:2], f"#C C takes the {pick(THINGS)}"),
        )
        header = "video_uid start_s end_s type question answer split"
        asked = self.table(
            "asked.csv", header, lambda n: (*span(n), "object", f"What, {n}?", pick(THINGS), "test")
        )
        header = "video_uid start_s end_s narration_id annotator"
        marked = self.table("marked.csv", header, lambda n: (*span(0), n // 4, n % 4))
        self.timed("annotations tasks", "--out", "tasks.csv", *self.at)
        self.timed("annotations import", said, asked, *self.at)
        self.timed("annotations held", "--out", "held.csv", *self.at)
        self.timed("annotations clear", "held.csv", *self.at)
        self.timed("annotations taxonomy", "--out", "taxonomy", *self.at)
        self.timed("annotations agree", marked, "--out", "agreed.csv")
        self.timed("annotations choices", "--out", "choices.csv", *self.at)

    def publish(self, weights):
        self.timed("features", "--video", self.neon.video_uid, "--weights", weights, *self.at)
        header = "video_uid participant_id duration_s"
        videos = self.table(
            "videos.csv", header, lambda n: (n, n // 20, self.random.randint(9, 999))
        )
        self.timed("split", videos, "--scheme", "epic", "--out", "splits.csv")
        self.timed("release", "--to", "public", *self.at)
        self.timed("verify", "public")
        guesses = ((row["annotation_id"], 0) for row in read_sheet(self.folder / "choices.csv"))
        sheet(self.folder / "guesses.csv", "annotation_id answer_index", *guesses)
        self.timed("annotations score", "guesses.csv", *self.at)
        self.timed("annotations remove", "said.csv", *self.at)
        self.timed("withdraw --purge", "--participant", "ann", "--yes", *self.at)


def main(weights, *scales):
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary:
        for scale in map(int, scales or (1, 10)):
            study = Study(Path(temporary, str(scale)), scale, results)
            try:
                study.take_in(), study.review(), study.annotate(), study.publish(weights)
            finally:
                study.portal.kill()
    print(f"| | Small: s | CPU s | MB | Large: s | CPU s | MB |\n{'|---' * 7}|")
    for name, cells in results.items():
        print(f"| {' | '.join([name, *cells, '', '', ''][:7])} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *sys.argv[2:])
