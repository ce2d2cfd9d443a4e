"""The portal's heavy work, as a program: render a recording, or with none named, the manifests."""

import sys

from egoveil.errors import explain
from egoveil.manifests.dataset import Dataset


def work(dataset: Dataset, video_uid: str | None = None) -> None:
    if video_uid is None:
        from egoveil.manifests.derive import write_manifests

        write_manifests(dataset)
    elif record := dataset.record(video_uid):
        from egoveil.transforms.render import publish
        from egoveil.transforms.withdrawn import unless_withdrawn

        with unless_withdrawn(dataset, record.recording, record.facts):
            publish(dataset, video_uid, sweep=False)


if __name__ == "__main__":
    try:
        work(Dataset(sys.argv[1]), *sys.argv[2:])
    except Exception as error:
        print(explain(error))
        sys.exit(1)
