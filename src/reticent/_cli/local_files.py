"""The files that the `local` commands read and write."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from reticent._cli.terminal import say
from reticent._errors import DataError, QueryError
from reticent.local import Collector, Protocol, Rappor
from reticent.local._questions import OUTSIDE, Bounds, Domain
from reticent.local._reports import Reports
from reticent.local._stored import reading, resolved, writing

_BATCH_BYTES = 1 << 22


def check_output(output: Path, *inputs: Path) -> None:
    if resolved(output) in map(resolved, inputs):
        raise QueryError(f"{output} is also an input, and would be lost. Choose another --output.")


def as_rappor(protocol: Protocol[Any]) -> Rappor:
    if not isinstance(protocol, Rappor):
        raise QueryError(f"Google's files are for RAPPOR, not {protocol.name}. Give its params.")
    return protocol


def encode(
    protocol: Protocol[Any],
    data: Path,
    column: str,
    epsilon: Any,
    epsilon_column: str | None,
    output: Path,
    google: bool,
    encoding: str | None,
) -> None:
    """Stream a table through the protocol. People with no usable epsilon send nothing."""
    if epsilon_column is None:
        protocol.encode([], epsilon=epsilon)  # refuses a missing or too low level, before any row
    question, sent, silent, unlisted = protocol._question, 0, 0, 0

    def batches() -> Iterator[Reports]:
        nonlocal sent, silent, unlisted
        for values, offers in _rows(protocol, data, column, epsilon_column, encoding):
            if offers is not None:
                willing = offers >= protocol.levels[0]
                silent += int((~willing).sum())
                values, offers = values[willing], offers[willing]
            if isinstance(question, Domain):
                unlisted += int((question.read(values) == OUTSIDE).sum())
            elif isinstance(question, Bounds):
                unlisted += int((~((values >= question.low) & (values <= question.high))).sum())
            sent += len(values)
            yield protocol.encode(values, epsilon=epsilon if offers is None else offers)

    if google:
        as_rappor(protocol).write_reports(chain.from_iterable(batches()), output)
    else:
        with writing(output) as file:
            for reports in batches():
                file.writelines(reports._text())
    say(f"Wrote {sent:,} reports to {output}. Encoding these people again would spend again.")
    if silent:
        say(f"Left out {silent:,} people whose epsilon is missing or below the lowest level.")
    if unlisted and isinstance(question, Bounds):
        say(f"(private) {unlisted:,} values were clamped, or missing and sent as the midpoint.")
    elif unlisted:
        say(f"(private) {unlisted:,} answers are not in the protocol, and were sent as noise.")


def _rows(
    protocol: Protocol[Any],
    data: Path,
    column: str,
    epsilon_column: str | None,
    encoding: str | None,
) -> Iterator[tuple[Any, Any]]:
    from reticent._policy.dialect import text_encoding
    from reticent._sources import Declared, FileSource, ReadOptions, cells, connect, select

    if not os.path.isfile(data):  # noqa: PTH113 (Path's own raises if the name is too long)
        raise DataError(f"{data} is not a file. Check the path.")
    numeric = isinstance(protocol._question, Bounds)
    wanted = {"answer": (column, Declared("number") if numeric else cells.label)}
    if epsilon_column is not None:
        wanted["offer"] = (epsilon_column, cells.numeral)
    reading = ReadOptions(
        encoding=encoding and text_encoding(encoding, "--encoding"),
        warnings=False,
        names=tuple(name for name, _ in wanted.values()),
        labelled=() if numeric else (column,),
    )
    with connect() as db:
        db.execute("SET preserve_insertion_order = true")
        rows = db.execute(select(db, FileSource(data.parent, data.name, reading), wanted))
        size = min(_BATCH_BYTES // protocol.report_bytes, 1 << 17)
        # Not Arrow's reader: its errors would quote a broken row, past `connect`'s own words.
        while batch := rows.fetchmany(size):
            table = np.array(batch, dtype=object)
            values = table[:, 1].astype(np.float64) if numeric else table[:, 1]
            yield values, None if epsilon_column is None else table[:, 2].astype(np.float64)


def collect(
    protocol: Protocol[Any], reports: Sequence[Path], tallies: Sequence[Path], google: bool
) -> Collector[Any]:
    paths = [*reports, *tallies]
    if not paths:
        raise QueryError("There is nothing to count. Name a file of reports, or give --tally.")
    if len(set(map(resolved, paths))) < len(paths):
        raise QueryError("A file is named twice, and would count twice. Name each once.")
    collector = Collector(protocol)
    for path in tallies:
        collector.merge(as_rappor(protocol).read_counts(path) if google else path)
    for path in reports:
        if google:
            collector.merge(as_rappor(protocol).read_reports(path))
        else:
            collector.read(path)
    return collector


def candidates(protocol: Protocol[Any], path: Path, google: bool) -> Sequence[str]:
    if google:
        return as_rappor(protocol).read_map(path)
    with reading(path) as file:
        try:
            lines = file.read().decode("utf-8-sig").split("\n")
        except UnicodeDecodeError:
            raise DataError(f"{path} is not UTF-8 text. Save it as that.") from None
    return list(dict.fromkeys(filter(None, map(str.strip, lines))))
