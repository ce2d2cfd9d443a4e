"""Write the manifests. They are derived from the records, so no job can lose another's rows."""

import pyarrow as pa

from egoveil.manifests.camera_columns import components_table
from egoveil.manifests.dataset import Dataset
from egoveil.manifests.groups import groups_table
from egoveil.manifests.videos import videos_table
from egoveil.manifests.withdrawals import read_withdrawals

VIDEOS = "manifests/videos.parquet"


def derive(dataset: Dataset) -> dict[str, pa.Table]:
    withdrawn = set(read_withdrawals(dataset).video_uids)
    records = [record for record in dataset.records() if record.video_uid not in withdrawn]
    return {
        VIDEOS: videos_table(records, dataset.failures(), withdrawn),
        "manifests/components.parquet": components_table(records),
        "manifests/groups.parquet": groups_table(dataset, records),
    }


def write_manifests(dataset: Dataset) -> None:
    # Look again after writing: a job beside us may have finished, and we may have overwritten
    # its newer manifests with ours.
    written: dict[str, pa.Table] = {}
    while (tables := derive(dataset)) != written:
        for path, table in tables.items():
            dataset.write_table(path, table)
        written = tables
