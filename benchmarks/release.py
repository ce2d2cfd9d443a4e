"""Time a release's manifests and splits, without its video work.

    python benchmarks/release.py prepare FOLDER --videos 100000 [--sheets]
    python benchmarks/release.py measure FOLDER [--scheme epic] [--format ego4d]

`prepare` writes the records of approved videos that do not exist. `measure` does all that
`egoveil release` does before and after it hashes and copies each video's files.
"""

import argparse
import hashlib
import random
import resource
import shutil
import time
from pathlib import Path

from egoveil.manifests.dataset import open_dataset
from egoveil.manifests.facts import Facts, Person
from egoveil.manifests.pseudonyms import pseudonyms_of
from egoveil.manifests.recording import AudioTrack, Component, Recording, Source, VideoTrack
from egoveil.manifests.records import Record, Render, Scan
from egoveil.manifests.release.clips import clip_uid
from egoveil.manifests.release.destination import next_version
from egoveil.manifests.release.documents import write_documents
from egoveil.manifests.review import Approval, Review
from egoveil.transforms.prepare import uid_of
from egoveil.transforms.release.assemble import Terms, assemble, with_labels
from egoveil.transforms.release.files import File, Settings, file_path
from egoveil.transforms.release.selection import select

TRACK = VideoTrack(
    stream=0,
    codec="hevc",
    seconds_per_tick=1 / 60000,
    stored_width=1920,
    stored_height=1080,
    pixel_aspect=1,
    mirrored=False,
    quarter_turns=0,
    interlaced=False,
)
SHEET = ("participant_id", "consent", "audio", "site", "group")
SCENARIOS = ("Cooking", "Cleaning", "Gardening", "Carpentry", "Shopping", "Playing cards")


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def facts_of(number, videos, source):
    """A person has 50 videos. One video in ten is of a scene with two cameras."""
    person = number // 2 % (videos // 50 + 1)
    draw = random.Random(person)
    return Facts(
        participant_id=f"P{person}",
        consent="masked",
        audio=person % 2 == 0,
        site=f"site {person % 14}",
        scenario=SCENARIOS[number % len(SCENARIOS)],
        device=f"GoPro Hero {5 + person % 8}",
        group=f"scene {number // 2}" if number % 20 < 2 else None,
        stated_in=((str(source.parent), str(source)),) if source.parent.exists() else (),
        person=Person(age=str(draw.randint(18, 80)), gender=draw.choice(["woman", "man"])),
    )


def record_of(number, videos, card):
    file = card / f"GX{number:06}.mov"
    frames = int(random.Random(number).lognormvariate(9.3, 0.7))  # 8 minutes on average
    sha256 = digest(number)
    uid = uid_of([sha256])
    source = Source(url=str(file), size_bytes=1, sha256=sha256, stamp="")
    sound = AudioTrack(stream=1, channels=2, start_s=0)
    component = Component(
        source=source, video=TRACK, audio=sound, start_s=0, end_s=frames / 30, offset_s=0
    )
    path = f"recordings/{uid}/{sha256}.parquet"
    record = Record(
        recording=Recording(
            **{"video_uid": uid, "camera": "gopro", "width": 1920, "height": 1080},
            **{"num_frames": frames, "key": sha256[:32], "timeline_path": path},
            components=(component,),
        ),
        scan=Scan(
            key=uid, detector="builtin", masks_path=path, sightings_path=path, motion_path=path
        ),
        fill="soft",
        facts=facts_of(number, videos, file),
    )
    hashes = {"revision": digest(uid), "video_sha256": digest(path)}
    render = Render(
        **hashes,
        **{"basis": record.basis, "masks_path": path, "video_path": path, "audio_key": uid},
        **{"blanked": (), "muted": (), "imu_path": None, "gaze_path": None},
        segment_keys=tuple(digest(uid, n)[:32] for n in range(0, frames, 240)),
    )
    approval = Approval(
        **hashes,
        **{"reviewer": "reviewer", "approved_at": "", "consent": "masked", "audio": True},
        source_sha256=(sha256,),
    )
    return record.model_copy(update={"render": render, "review": Review(approval=approval)})


def prepare(folder, videos, sheets):
    open_dataset(folder / "dataset", create=True)
    for number in range(videos):
        card = folder / f"cards/{number // 100}"
        if sheets and not card.exists():
            card.mkdir(parents=True)
            (card / "recordings.csv").write_text(f"file,{','.join(SHEET)}\n")
        record = record_of(number, videos, card)
        if sheets:
            cells = (str(getattr(record.facts, name) or "") for name in SHEET)
            with (card / "recordings.csv").open("a") as sheet:
                print(Path(record.recording.source).name, *cells, sep=",", file=sheet)
        (own := folder / "dataset/recordings" / record.video_uid).mkdir(parents=True)
        (own / "record.json").write_text(record.model_dump_json())


def files_of(selection, layout):
    for uid, candidate in selection.chosen.items():
        clips = [("clip", clip_uid(uid, frames)) for frames in candidate.order.clips]
        for kind, name in [("video", uid), ("masks", uid), *clips]:
            yield File(file_path(layout, kind, name), kind, uid, 1, digest(kind, name))


def measure(folder, scheme, layout):
    for made in ("release", "dataset/releases"):
        shutil.rmtree(folder / made, ignore_errors=True)
    dataset = open_dataset(folder / "dataset")
    to = next_version(str(folder / "release"), dataset, pseudonyms_of(dataset).dataset, layout)
    seconds = {}

    def timed(name, work, *arguments):
        started = time.perf_counter()
        result = work(*arguments)
        seconds[name] = time.perf_counter() - started
        return result

    selection = timed("gate", select, dataset, None)
    files = list(files_of(selection, layout))
    how = Settings(to.url, layout, "h264", small=False), Terms("Benchmark", "none", scheme, 0)
    contents = timed("splits and tables", assemble, dataset, to, selection, files, *how)
    del selection, files
    contents = timed("labels", with_labels, dataset, contents)
    timed("documents", write_documents, to.work, contents)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    miss = max(abs(share.share - share.wanted) for share in contents.shares)
    print(f"{len(contents.seconds):,} videos, {len(contents.tables['clips']):,} clips")
    print(", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()))
    print(f"{sum(seconds.values()):.1f} s, {peak_mb:.0f} MB; shares within {100 * miss:.2f} points")
    print(f"{time.process_time():.1f} s of CPU, with start-up")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("step", choices=["prepare", "measure"])
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--videos", type=int, default=100_000)
    parser.add_argument("--sheets", action="store_true", help="a sheet for each 100 videos")
    parser.add_argument("--scheme", default="ego4d")
    parser.add_argument("--format", default="egoveil")
    given = parser.parse_args()
    if given.step == "prepare":
        prepare(given.folder, given.videos, given.sheets)
    else:
        measure(given.folder, given.scheme, given.format)
