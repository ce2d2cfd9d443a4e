import json
from dataclasses import asdict
from typing import Annotated

import typer

from egoveil.cli.output import DatasetOption, printable, say

app = typer.Typer()


@app.command(epilog="Example: egoveil status --dataset study")
def status(
    dataset: DatasetOption,
    as_json: Annotated[bool, typer.Option("--json", help="Print the totals as JSON.")] = False,
) -> None:
    """Count recordings and hours, by site and state."""
    from egoveil.transforms import standing

    totals = standing.status(dataset)
    if as_json:
        print(json.dumps([asdict(total) for total in totals], indent=1))
        return
    rows = [(printable(x.site or "(no site)"), x.state, x.recordings, x.hours) for x in totals]
    all_of_it = "All", "", sum(x.recordings for x in totals), sum(x.hours for x in totals)
    width = max([len("Site"), *(len(row[0]) for row in rows)])
    say(f"{'Site':{width}}  {'State':10}  {'Recordings':>10}  {'Hours':>9}")
    for site, state, recordings, hours in (*rows, all_of_it):
        say(f"{site:{width}}  {state:10}  {recordings:10,}  {hours:9,.3f}")
