"""Synthetic tables as text."""

from pathlib import Path
from typing import TYPE_CHECKING

from reticent._cli.release_text import receipt_text
from reticent._cli.terminal import prose, table_text
from reticent._files import drafted

if TYPE_CHECKING:
    from reticent import Release

_FIRST_ROWS, _STRONGEST = 10, 12


def synthetic_text(release: "Release") -> str:
    """The first rows, and the strongest relationships."""
    from reticent._synth.grids import LEGEND, first_rows_grid, relationships_grid

    table, synthetic = release._answer.table, release.receipt["synthetic"]
    rows, strongest = first_rows_grid(table, _FIRST_ROWS), relationships_grid(synthetic, table)
    count = f"{len(rows.rows)} of {len(table):,} synthetic rows. --output FILE.csv writes all."
    parts = [table_text(rows.header, rows.rows, rows.align) + prose(count)]
    if strongest.rows:
        shown = table_text(strongest.header, strongest.rows[:_STRONGEST], strongest.align)
        parts.append(f"The strongest relationships that were measured:\n{shown}{prose(LEGEND)}")
    return "\n".join([*parts, receipt_text(release.receipt)])


def mark_csv(path: Path, release: "Release") -> None:
    """CSV has no place for a note that would not break its readers, so a file beside it says."""
    text = prose(f"{path.name} is synthetic: it has the rows of release {release.id}.")
    with drafted(path.with_name(f"{path.name}.SYNTHETIC"), replace=True, private=False) as draft:
        draft.write_text(f"{text}\n{receipt_text(release.receipt)}", encoding="utf-8")
