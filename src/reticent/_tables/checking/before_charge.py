"""One version of each source is checked and read for a release, or there is no answer."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from reticent._errors import DataError
from reticent._policy import Policy
from reticent._sources import FileSource, FrameSource, Source, connect, select
from reticent._sources.selection import Wanted, is_clean, select_clean, selected
from reticent._sources.versions import changed
from reticent._tables.checking.bad_cells import bad_cells, never_given
from reticent._tables.checking.ids import damaged_ids
from reticent._tables.checking.keys import faulty_keys
from reticent._tables.checking.not_people import not_people
from reticent._tables.checking.rows import Problem, Rows
from reticent._tables.checking.shapes import find_shapes
from reticent._tables.checking.verdicts import Passed, Verdict

_TRIES = 3
_MOST_BYTES = 8 << 30  # that one machine checks for a cluster


def problems(rows: Rows, *, strays_too: bool) -> Iterator[Problem]:
    """All that is refused. A label or a blank in a total is a bad cell, so totals come first."""
    shapes = find_shapes(rows)
    yield from not_people(rows, shapes) if rows.private else ()
    yield from never_given(rows, shapes)
    yield from bad_cells(rows, strays_too=strays_too)
    yield from damaged_ids(rows, shapes)
    yield from faulty_keys(rows)


class Check:
    """For one release. Call `confirm` after the last row is read, and before anything is shown."""

    def __init__(self, policy: Policy, passed: set[str]) -> None:
        """`passed` has the tables whose frames need no second check, and outlasts the release."""
        self.passed = passed
        self._policy, self._read_later = policy, list[FileSource]()

    def select(
        self, db: duckdb.DuckDBPyConnection, table: str, source: Source, wanted: Wanted
    ) -> str:
        """As `_sources.select`, of a version that has passed."""
        if isinstance(source, FileSource):
            return self._of_files(db, table, source, wanted)
        if table in self.passed:
            return select(db, source, wanted)
        rows = self._checked(db, table, source, wanted)
        if isinstance(source, FrameSource) and source.is_immutable:
            self.passed.add(table)
        return selected(db, rows.cells, wanted, source.reading)

    def _of_files(
        self, db: duckdb.DuckDBPyConnection, table: str, source: FileSource, wanted: Wanted
    ) -> str:
        verdict = Verdict(self._policy, table, source)
        for _ in range(_TRIES):
            passed = known = verdict.recall(version := source.version())
            try:
                if known:
                    sql = (select_clean if known == Passed.CLEAN else select)(db, source, wanted)
                else:
                    rows = self._checked(db, table, source, wanted)
                    sql, passed = selected(db, rows.cells, wanted, source.reading), _how(rows)
            except (DataError, duckdb.Error):
                if source.version() == version:
                    raise
                continue
            if source.version() == version:
                if passed and not known:
                    verdict.remember(version, passed)
                self._read_later.append(source)
                return sql
            if not known and source.is_database():  # which was read in one transaction
                return sql
        raise changed(source.address)

    @contextmanager
    def while_copied(self, table: str, source: Source) -> Iterator[None]:
        """For an engine that copies the source itself, within the block, before the charge."""
        if not isinstance(source, FileSource):
            with connect(self._policy.memory_gb) as db:
                self.select(db, table, source, {})
            yield
            return
        version = source.version()
        part = source.first_file() if source.size() > _MOST_BYTES else source
        verdict, seen = Verdict(self._policy, table, part), part.version()
        if not (passed := verdict.recall(seen)):
            with connect(self._policy.memory_gb) as db:
                passed = _how(self._checked(db, table, part, {}))
        yield
        if source.version() != version:
            raise changed(source.address)
        verdict.remember(seen, passed)

    def confirm(self) -> None:
        for source in self._read_later:
            source.confirm()

    def _checked(
        self, db: duckdb.DuckDBPyConnection, table: str, source: Source, wanted: Wanted
    ) -> Rows:
        rows = Rows(db, self._policy, table, source, wanted)
        for problem in problems(rows, strays_too=False):
            found = "".join(f" [{line}]" for line in problem.details(self._policy.folder))
            raise DataError(
                f"(private) {problem.message}{found} Nothing was charged. "
                "`reticent check POLICY` lists all that is at fault."
            )
        return rows


def _how(rows: Rows) -> Passed:
    return Passed.CLEAN if is_clean(rows.db, rows.cells, rows.names) else Passed.WITH_REMARKS
