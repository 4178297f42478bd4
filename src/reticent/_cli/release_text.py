"""Releases, plans and receipts as text for the terminal."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from reticent._cli.terminal import prose, table_text
from reticent._tables.plan.receipt import Receipt
from reticent._tables.render.wording import (
    MARK,
    NO_MARGINS,
    cost_caption,
    cost_grid,
    errors_grid,
    own_notes,
)

if TYPE_CHECKING:
    from reticent import Release


def rows_text(release: "Release") -> str:
    """The answer, with each interval beside its estimate."""
    from reticent._tables.render.cells import rows_grid

    grid = rows_grid(release._answer)
    columns = [
        _digits_in_line(cells) if side == ">" else cells
        for cells, side in zip(zip(*grid.rows, strict=True), grid.align, strict=False)
    ]
    table = table_text(grid.header, zip(*columns, strict=True), grid.align)
    legend = "".join(map(prose, grid.legend))
    return f"{table}\n{legend}" if legend else table


def _digits_in_line(numbers: Sequence[str]) -> Sequence[str]:
    if not any(text.endswith(MARK) for text in numbers):
        return numbers
    return [text if text.endswith(MARK) else f"{text} " for text in numbers]


def cost_text(receipt: Receipt, *, planned: bool = False) -> str:
    grid = cost_grid(receipt, planned=planned)
    return prose(f"{cost_caption(receipt)}:") + table_text(grid.header, grid.rows, grid.align)


def _notes_text(receipt: Receipt, told: Collection[str] = ()) -> str:
    return "".join(prose(f"- {note}") for note in own_notes(receipt, told))


def receipt_text(receipt: Receipt, *, planned: bool = False) -> str:
    return f"{cost_text(receipt, planned=planned)}\n{_notes_text(receipt)}"


def _part_text(heading: str, table: str, own: Receipt, whole: Receipt) -> str:
    """One query's table, with the notes that the others do not share."""
    return prose(f"{heading}:") + table + _notes_text(own, whole["notes"])


def release_text(release: "Release") -> str:
    parts = [
        _part_text(part._answer.title or name, rows_text(part), part.receipt, release.receipt)
        for name, part in release.parts.items()
    ]
    title = release._presentation.title
    heading = f"{prose(title)}\n" if title else ""
    answer = "\n".join(parts) or rows_text(release)
    return f"{heading}{answer}\n{receipt_text(release.receipt)}"


def plan_text(plan: Receipt) -> str:
    parts = plan.get("parts", {}).items()
    tables = [_part_text(name, _errors_text(part), part, plan) for name, part in parts]
    errors = "\n".join(tables) or _errors_text(plan)
    needs = "".join(f"That needs --{unit} {n}.\n\n" for unit, n in plan.get("needs", {}).items())
    return f"{needs}{errors}\n{receipt_text(plan, planned=True)}\nNothing was spent.\n"


def _errors_text(plan: Receipt) -> str:
    if not plan["errors"]:
        return prose(NO_MARGINS)
    grid = errors_grid(plan)
    return table_text(grid.header, grid.rows, grid.align)
