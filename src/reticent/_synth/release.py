"""A release whose rows are drawn from a model of its stored marginals."""

import secrets
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from reticent._errors import QueryError
from reticent._progress import report, working
from reticent._sources.connection import one_database
from reticent._synth.drawing import draw_rows, fitter_for
from reticent._synth.fitting import averaged, total_of
from reticent._synth.memory import check_rows, most_rows
from reticent._synth.model import Model
from reticent._synth.question import read_rows
from reticent._synth.receipts import MARK, drawn_receipt
from reticent._synth.rules import Rules
from reticent._synth.stored import Measurements
from reticent._tables.plan.receipt import Receipt
from reticent._tables.release.published import Labels, Release
from reticent._tables.render.answer import Asked
from reticent._tables.render.metadata import KEY_LABELS, LABEL, with_facts
from reticent._tables.render.plain import csv_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEPS = 400


class Generator:
    """All of it follows from a stored release, and so is free."""

    def __init__(
        self,
        id: str,
        asked: Asked,
        paid: Receipt,
        measurements: Measurements,
        memory_gb: float | None,
    ) -> None:
        self.id, self.asked, self.measurements = id, asked, measurements
        self._paid, self._memory_gb = paid, memory_gb
        self._domains = [column.domain for column in measurements.columns]
        self._rules = Rules(measurements.conditions, self._domains)

    def release(self, rows: int | None, seed: int | None = None) -> "SyntheticRelease":
        """By default, as many rows as were first asked for, or else about as many as are real."""
        measurements, paid = self.measurements, self._paid
        with one_database(), working("Fitting the model"):
            if rows is not None:
                check_rows(self._memory_gb, self._domains, rows)
            else:
                wanted = measurements.rows or self._real_rows()
                rows = min(wanted, most_rows(self._memory_gb, self._domains))
                fewer = f"Only {rows:,} of about {wanted:,} rows were drawn, to fit the memory."
                paid = paid | {"notes": [fewer] * (rows < wanted) + paid["notes"]}
            seeds = [measurements.seed if seed is None else seed, rows]
            table, bins = draw_rows(self._model, measurements.columns, self._rules, rows, seeds)
            return SyntheticRelease(
                self, self._marked(table), drawn_receipt(paid, measurements, bins)
            )

    def _real_rows(self) -> int:
        measurements = self.measurements
        counted = total_of(averaged(measurements.marginals))[0] * measurements.restored
        return max(
            round(counted if measurements.sample_size is None else measurements.sample_size), 1
        )

    @cached_property
    def _model(self) -> Model:
        steps = iter(range(STEPS + 1))

        def going() -> bool:
            report(f"Fitting the model: {next(steps) / STEPS:.0%}")
            return True

        fitter = fitter_for(self.measurements.columns, self._rules)
        return fitter.fit(self.measurements.marginals, STEPS, going)

    def _marked(self, table: pa.Table) -> pa.Table:
        for domain in self._domains:
            table = with_facts(table, domain.name, {LABEL: domain.label, KEY_LABELS: domain.labels})
        return table.replace_schema_metadata({"reticent.synthetic": MARK, "reticent.id": self.id})


class SyntheticRelease(Release):
    """Synthetic rows, and a receipt. Everything in it can be published."""

    def __init__(self, generator: Generator, table: pa.Table, receipt: Receipt) -> None:
        super().__init__(generator.id, [table], receipt, generator.asked)
        self._generator = generator

    def sample(self, rows: int) -> "SyntheticRelease":
        """New rows from the same model. It is free, and tells nothing more about the real ones."""
        return self._generator.release(read_rows(rows), secrets.randbits(63))

    def to_pandas(self) -> Any:
        """Its `attrs` say that it is synthetic."""
        frame = super().to_pandas()
        frame.attrs.update(synthetic=MARK, release=self.id)
        return frame

    def to_html(
        self,
        *,
        title: str | None = None,
        labels: Labels | None = None,
        percent: Iterable[str] | None = None,
    ) -> str:
        """A page that says what was measured, and how well the rows keep it. It spends nothing."""
        from reticent._synth.page import page

        return page(self._as_wanted(title, labels, percent)._shown, self._generator.measurements)

    def plot(
        self,
        column: str | None = None,
        *,
        labels: Labels | None = None,
        percent: Iterable[str] | None = None,
    ) -> "Figure":
        raise QueryError(
            "A synthetic table has rows, and no estimates to plot. Plot .to_pandas() with any "
            "tool, or see .to_html()."
        )

    def _csv(self) -> str:
        """As for any release, but by the column, since the rows can be millions."""
        cells = [_csv_cells(column) for column in self._table.columns]
        blank = '""' if len(cells) == 1 else ""  # as readers skip an empty line
        lines = pc.binary_join_element_wise(*(each.fill_null(blank) for each in cells), ",")
        return csv_text(self._table.column_names, []) + "\n".join(lines.to_pylist()) + "\n"

    def _repr_html_(self) -> str:
        from reticent._synth.page import notebook_summary

        return notebook_summary(self._shown)

    def __repr__(self) -> str:
        names: Sequence[str] = self._table.column_names
        return f"<Release {self.id!r}: {len(self._table)} synthetic rows of {names}>"


def _csv_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_string(column.type):
        keys = column.drop_null().unique()
        written = [csv_text([key], []).removesuffix("\n") for key in keys.to_pylist()]
        return pa.array(written, pa.string()).take(pc.index_in(column, keys))
    whole = column.cast(pa.timestamp("s")) if pa.types.is_timestamp(column.type) else column
    return whole.cast(pa.string())
