from typing import Annotated

import typer

from egoveil.cli.output import DatasetOption, count, say
from egoveil.cli.password import read_password

app = typer.Typer()
masks = typer.Typer(no_args_is_help=True)
EXAMPLE = "Example: egoveil masks export masks.xml --dataset study --video GX010042.MP4"
app.add_typer(masks, name="masks", help="Exchange masks with CVAT.", epilog=EXAMPLE)

Video = Annotated[str, typer.Option(help="The recording's video_uid, or its first file's name.")]


@masks.command(epilog=EXAMPLE)
def export(
    file: Annotated[str, typer.Argument(help="The XML file to write.")],
    dataset: DatasetOption,
    video: Video,
) -> None:
    """Write a recording's masks as "CVAT for video 1.1"."""
    from egoveil.manifests.dataset import open_dataset
    from egoveil.transforms.review.exchange import export_masks, find_record

    opened = open_dataset(dataset)
    record = find_record(opened, video)
    say(f"Wrote {count(export_masks(opened, record, file), 'track')} to {file}.")
    if record.render:
        say(f"Its frames are those of {opened.url(record.render.video_path)}")
    say("In CVAT, give each label a text attribute named egoveil before you upload the file.")


@masks.command(
    "import",
    epilog="Example: egoveil masks import task.zip --dataset study --video GX010042.MP4 "
    "--user reviewer-1",
)
def import_(
    file: Annotated[str, typer.Argument(help="CVAT's XML, or its ZIP file.")],
    dataset: DatasetOption,
    video: Video,
    user: Annotated[str, typer.Option(help="Your account. Its password is asked for.")],
) -> None:
    """Take masks back from CVAT, and render them.

    New masks count at once. Deleted and shrunk ones stay until a second person agrees.
    """
    from egoveil.manifests.dataset import open_dataset
    from egoveil.portal.masks import import_as

    done = import_as(open_dataset(dataset), video, file, user, read_password())
    for note in done.notes:
        say(note)
    say(f"Added {count(done.added, 'track')} and removed {done.removed:,}.")
    if done.waiting:
        say(f"Still masked until a second person agrees: {count(done.waiting, 'track')}.")
