"""A program that reads a workbook from standard input, and prints each sheet as a line of JSON.

It has a process of its own because the library sets memory aside for every place between a
sheet's farthest cells, and ends the process if it cannot. A line that is text is a refusal.
"""

import io
import json
import sys

MOST_CELLS = 5_000_000
MEMORY_BYTES = 600 << 20
CPU_S = 60
TOO_LARGE = (
    f"it is damaged, or spreads over more than {MOST_CELLS:,} cells. "
    "Delete any stray cells far from the table, or save it as CSV"
)


def text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def main() -> None:
    from python_calamine import CalamineError, CalamineWorkbook

    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would hold the sheet
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(sys.stdin.buffer.read()))
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            if (sheet.total_height + 1) * (sheet.total_width + 1) > MOST_CELLS:
                sys.exit(1)
            lines = sheet.to_python(skip_empty_area=False)
            print(json.dumps([[text(cell) for cell in line] for line in lines]), flush=True)
    except CalamineError as error:
        cause = f"it is not a workbook ({error}). Save it again"
        print(json.dumps(TOO_LARGE if "Cell limit" in cause else cause))


if __name__ == "__main__":
    main()
