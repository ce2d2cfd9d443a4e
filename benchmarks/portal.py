"""How quickly the portal answers at scale, and how much work it leaves to reviewers.

python -m benchmarks.portal build DATASET FOLDER    # from a dataset of 1080p clips
python -m benchmarks.portal speed FOLDER
python -m benchmarks.portal workload DATASET        # labels lie beside each source, as .csv
"""

import itertools
import re
import statistics
import subprocess
import sys
import time
import uuid
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa

from egoveil.deid.measure import box_leaks
from egoveil.deid.picture import YUV_TO_BGR
from egoveil.manifests.base import FPS
from egoveil.manifests.dataset import open_dataset, recording_path
from egoveil.manifests.facts import Facts
from egoveil.manifests.ledger import covers
from egoveil.manifests.records import Record, Scan
from egoveil.manifests.review import Approval, Review
from egoveil.portal.accounts import open_accounts
from egoveil.portal.web import Portal
from egoveil.transforms.audio import RATE_HZ, encode_samples
from egoveil.transforms.cameras import find
from egoveil.transforms.decode import pictures
from egoveil.transforms.encode import SEGMENT_FRAMES, Part, join, segments
from egoveil.transforms.evaluate import Video, read_labels
from egoveil.transforms.prepare import prepare
from egoveil.transforms.render import audio_key, publish, segment_key
from egoveil.transforms.review.cards import cards, read_tracks
from egoveil.transforms.review.crops import CROPS, crops_path, cut, jpeg
from egoveil.transforms.review.drawing import carried_on, draw
from egoveil.transforms.review.misses import SHARE, SPAN_FRAMES, likely_misses
from egoveil.transforms.review.watching import progress_path
from egoveil.transforms.revision import wanted_revision
from tests.portal_tools import chromium, client_for

RECORDINGS, TRACKS, WATCHED_S = 10_000, 5_000, 10
LOOP = 3 * SEGMENT_FRAMES
# Guesses, since nobody has been timed: to judge a card, and to stop, draw a box and watch it.
CARD_S, BOX_S = 0.5, 8
SLOWING_S = 0.43  # that a likely miss adds to watching at 8x, from `speed`


def looped(table, times, tracks=0):
    parts = []
    for n in range(times):
        part = table.set_column(0, "frame", pa.array(table["frame"].to_numpy() + n * LOOP))
        if tracks:
            part = part.set_column(1, "track", pa.array(part["track"].to_numpy() + n * tracks))
        parts.append(part.cast(table.schema))
    return parts


def long_recording(clips, dataset, folder):
    """The start of a clip, over and over until it has TRACKS tracks. Its sound is noise."""
    clip = next(clips.records())
    tables = {name: clips.read_table(path) for name, path in clip.scan if name.endswith("_path")}
    tables = {name: x.filter(x["frame"].to_numpy() < LOOP) for name, x in tables.items()}
    numbers = np.unique(tables["masks_path"]["track"])
    times = -(-TRACKS // len(numbers))
    noise = np.random.default_rng(0).normal(0, 0.05, (2, RATE_HZ)).astype(np.float32)
    encode_samples([noise] * (times * LOOP // FPS), 2, sound := folder / "long.m4a")
    parts = [Part(clips.url(clip.render.video_path), range(LOOP))] * times
    join(parts, str(sound), folder / "long.mp4")
    recording = prepare(dataset, find([str(folder / "long.mp4")]).recordings[0], {})
    uid = recording.video_uid
    paths = {name: recording_path(uid, f"scan-long/{name}.parquet") for name in tables}
    for name, table in tables.items():
        parts = looped(table, times, int(numbers.max()) + 1 if name == "masks_path" else 0)
        dataset.write_table(paths[name], pa.concat_tables(parts))
    record = Record(recording=recording, scan=Scan(key="long", detector="", **paths), fill="soft")

    tracks = read_tracks(dataset, record.scan)
    boxes = tracks.boxes[np.unique([tracks.best_seen, tracks.first_seen, tracks.last_seen])]
    for frames in segments(LOOP):
        rows = [
            (*box, jpeg(cv2.transform(cut(picture, box[1:]), YUV_TO_BGR)))
            for n, picture in zip(frames, pictures(clips, clip.recording, frames), strict=True)
            for box in boxes[boxes[:, 0] == n].tolist()
        ]
        for n, part in enumerate(looped(pa.table(list(zip(*rows, strict=True)), CROPS), times)):
            dataset.write_table(crops_path(uid, "long", n * LOOP + frames.start), part)

    revision, video = wanted_revision(dataset, record), recording_path(uid, "before.mp4")
    every = segments(recording.num_frames)
    keys = tuple(segment_key(recording, x, revision.boxes_in(x), (), "soft") for x in every)
    dataset.copy(str(folder / "long.mp4"), video)
    made = {"segment_keys": keys, "audio_key": audio_key(recording, ()), "video_path": video}
    before = clip.render.model_copy(update=made)
    dataset.change_record(uid, lambda _: record.model_copy(update={"render": before}))
    return publish(dataset, uid)


def build(clips, folder):
    folder = Path(folder).resolve()
    dataset = open_dataset(folder / "dataset", create=True)
    record = long_recording(open_dataset(clips), dataset, folder)
    (folder / "uid").write_text(record.video_uid)
    approval = Approval(
        reviewer="somebody",
        approved_at="2027-01-01T00:00:00+00:00",
        source_sha256=[record.recording.components[0].source.sha256],
        **record.render.model_dump(include={"revision", "video_sha256"}),
    )
    for n in range(RECORDINGS - 1):
        recording = record.recording.model_copy(update={"video_uid": str(uuid.uuid4())})
        review = Review(approval=approval, active_s=60) if n % 2 else Review()
        own = {"recording": recording, "facts": Facts(site=f"Site {n % 13}"), "review": review}
        path = Path(dataset.url(recording_path(recording.video_uid, "record.json")))
        path.parent.mkdir()
        path.write_text(record.model_copy(update=own).model_dump_json())


@contextmanager
def timed(what):
    started = time.perf_counter()
    yield
    print(f"{what}: {time.perf_counter() - started:.2f} s", flush=True)


def speed(folder):
    dataset, uid = open_dataset(f"{folder}/dataset"), Path(folder, "uid").read_text()
    portal = Portal(dataset, open_accounts(dataset), None)
    dataset.delete(progress_path(uid))
    command = [sys.executable, "-m", "egoveil", "serve", "--port", "0", "--dataset", dataset.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
            client = client_for(portal, url, "benchmark")
            client.event_hooks["response"] = [lambda answer: answer.raise_for_status()]
            with timed("Reading every record, once after a start"):
                while "still being read" in client.get("/review").text:
                    time.sleep(1)
            pages(url, uid, dict(client.cookies))
            edits(client, f"/api/recordings/{uid}")
        finally:
            server.terminate()


def pages(url, uid, cookies):
    with chromium() as browser:
        context = browser.new_context(base_url=url)
        context.add_cookies([{"name": k, "value": v, "url": url} for k, v in cookies.items()])
        page = context.new_page()
        page.goto("/sign-in")
        for _ in range(3):
            with timed("Queue in Chromium"):
                page.goto("/review")
        for when in ("never opened before", "again", "again"):
            with timed(f"Cards with their pictures in Chromium, {when}"):
                page.goto(f"/review/{uid}", wait_until="commit")
                page.wait_for_function("() => document.querySelector('[aria-busy=false]')")
            page.wait_for_timeout(1000)
        page.keyboard.press("3")
        page.wait_for_timeout(1000)
        page.keyboard.press("Space")
        page.wait_for_timeout(WATCHED_S * 1000)
        page.keyboard.press("Space")
        frame = int(page.inner_text("#clock").split()[-1])
        misses = page.request.get(f"/api/recordings/{uid}/misses").json()
        passed = sum(miss["end"] <= frame for miss in misses)
        shown = len(misses) - int(page.inner_text("#misses-tab span").split()[0])
        speed = page.inner_text("#speeds [aria-pressed=true]")
        print(
            f"In {WATCHED_S} s at {speed}: {frame} frames, {shown} of {passed} likely misses seen"
        )


def edits(client, api):
    def decide(**edit):
        sent = {"request": uuid.uuid4().hex, "seen": 0, "edit": edit}
        client.post(f"{api}/decisions", json=sent)

    def vote_on(some):
        times_ms = []
        for card in some:
            started = time.perf_counter()
            decide(kind="remove", scan_key="long", tracks=card["tracks"])
            times_ms.append(1000 * (time.perf_counter() - started))
        return f"median {statistics.median(times_ms):.0f} ms, slowest {max(times_ms):.0f} ms"

    def until_playable():
        while not (state := client.get(f"{api}/state").json())["rendered"]:
            assert not state["render_failure"], state["render_failure"]
            time.sleep(0.25)
        video = f"{api}/video/{state['render']['video_sha256']}"
        client.get(video, headers={"Range": "bytes=0-1000000"})

    state, found = client.get(f"{api}/state").json(), client.get(f"{api}/cards").json()["cards"]
    minutes = max(card["end"] for card in found) / FPS / 60
    print(f"{sum(len(x['tracks']) for x in found)} tracks, {len(found)} cards, {minutes:.1f} min")
    with timed("Likely misses"):
        client.get(f"{api}/misses")
    fresh = [card for card in found if str(card["tracks"][0]) not in state["votes"]]
    print("Decision:", vote_on(fresh[:100]))
    start = len(state["additions"]) * LOOP
    for where, frame, ahead in [("one segment", 120, True), ("two segments", 490, False)]:
        if ahead:
            client.post(f"{api}/frames/{start + frame}/ready")
        with timed(f"Box tracked, {'decoded while it was drawn' if ahead else 'from nothing'}"):
            decide(kind="draw", label="screen", box=[start + frame, 800, 400, 960, 560])
        with timed(f"  then playable, in {where}"):
            if ahead:
                time.sleep(2)
                print("  decision meanwhile:", vote_on(fresh[100:120]))
            until_playable()
    with timed("A blanked second playable, with all of the sound encoded again"):
        decide(kind="blank", start_frame=start + 1000, end_frame=start + 1030)
        until_playable()


def leaking_frames(dataset, record, labels):
    """By object, the frames in which the masked video's pixels still show it."""
    source, masked = (
        Video.at(record.recording.source),
        Video.at(dataset.url(record.render.video_path)),
    )
    rows, leaks = np.arange(record.recording.num_frames), defaultdict(set)
    for frame, before, after in zip(
        rows, source.pictures(rows), masked.pictures(rows), strict=True
    ):
        for label in labels.get(frame, ()):
            if label.counts and box_leaks(before.planes[0], after.planes[0], label.box):
                leaks[label.track].add(int(frame))
    return leaks


def redrawn(dataset, record, labels, leaks):
    """How many leaking sightings one box an object covers, drawn on its middle leaking frame."""
    boxes = {(x.track, frame): x.box for frame, some in labels.items() for x in some}
    covered = 0
    for track, frames in leaks.items():
        middle = statistics.median_low(frames)
        drawn = draw(dataset, record.recording, "face", (middle, *boxes[track, middle]))
        while drawn.loose_ends and not frames <= {box[0] for box in drawn.boxes}:
            drawn = carried_on(dataset, record.recording, drawn, 1)
        covered += sum(covers(drawn.boxes, [(frame, *boxes[track, frame])]) for frame in frames)
    return covered


def counts_of(dataset, record):
    source, frames = record.recording.source, range(record.recording.num_frames)
    table = Path(source).with_suffix(".csv")
    labels = read_labels(str(table), Video.at(source)) if table.exists() else {}
    every, misses = list(itertools.chain(*labels.values())), likely_misses(dataset, record)
    listed = {frame for miss in misses for frame in range(miss.start, miss.end)}
    leaks = leaking_frames(dataset, record, labels) if labels else {}
    step = round(SPAN_FRAMES / SHARE)
    evenly = [{n for n in frames if (n + shift) % step < SPAN_FRAMES} for shift in range(step)]
    return {
        "seconds": len(frames) / FPS,
        "objects": len({label.track for label in every}),
        "objects large enough to recognise": len({x.track for x in every if x.counts}),
        "tracks": len(read_tracks(dataset, record.scan).numbers),
        "cards": len(cards(dataset, record)),
        "likely misses": len(misses),
        "leaking objects": len(leaks),
        "  in a likely miss": sum(bool(own & listed) for own in leaks.values()),
        "  in evenly spaced spans": sum(bool(a & b) for a in leaks.values() for b in evenly) / step,
        "leaking sightings": sum(map(len, leaks.values())),
        "  wholly inside one drawn box an object": redrawn(dataset, record, labels, leaks),
    }


def workload(clips):
    dataset, total = open_dataset(clips), Counter()
    for record in dataset.records():
        total.update(counts_of(dataset, record))
    for name, count in total.items():
        print(f"{name}: {count:g}")
    spent_s = {
        "watching at 8x": total["seconds"] / 8,
        "slowing for likely misses": total["likely misses"] * SLOWING_S,
        "cards": total["cards"] * CARD_S,
        "boxes": total["leaking objects"] * BOX_S,
    }
    for name, seconds in spent_s.items():
        print(f"Estimated minutes per video hour, {name}: {60 * seconds / total['seconds']:.1f}")


if __name__ == "__main__":
    {"build": build, "speed": speed, "workload": workload}[sys.argv[1]](*sys.argv[2:])
