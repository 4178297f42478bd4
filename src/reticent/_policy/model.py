"""A policy once it is read and found valid."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from reticent._accounting import Cost
from reticent._errors import PolicyError
from reticent._ledger import Terms
from reticent._sources import FileSource, FrameSource, ReadOptions, Source, Value, ValueType
from reticent._sources.postgres import Location, PostgresSource, is_address

MOST_ROWS = 10**9  # keeps a squared sensitivity within 128 bits
LONGEST_LABEL = 300
WHOLE = "all"
"""The name of the census level above the top one, whose one area holds all the others."""


@dataclass(frozen=True)
class Labels:
    """What readers see in place of a column's name and its keys. No number depends on them."""

    name: str
    label: str | None
    keys: Mapping[Value, str]


@dataclass(frozen=True)
class Column:
    type: ValueType
    bounds: tuple[float, float] | tuple[date, date] | None
    keys: tuple[Value, ...] | None
    bounds_from: str | None = None
    """The id of the release that bought the bounds."""
    labels: Labels | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Budget:
    limits: Mapping[str, Cost]
    """Each tier's lifetime budget, from the strictest up."""
    people: Mapping[str, float] | None
    """Rough public sizes: declared for every tier, or bought for those that could pay."""
    column: str | None
    accounting: str
    composition: str = "basic"
    sizes_from: str | None = None
    """The id of the release that bought the sizes."""
    missing: tuple[float, ...] = ()
    """The numbers that stand for a missing value, and so for no tier."""

    @property
    def individual(self) -> bool:
        return self.accounting == "individual"


@dataclass(frozen=True)
class Limits:
    max_rows: int | None = None
    max_rows_per_group: int | None = None


@dataclass(frozen=True)
class ForeignKey:
    """A row belongs to the person of the one row of `table` whose `key` equals its `columns`."""

    table: str
    columns: tuple[str, ...]
    key: tuple[str, ...]


@dataclass(frozen=True)
class Joinable:
    """Another table. It has a `person`, or a way `through` to one, or is public."""

    source: str | None
    person: str | None
    columns: Mapping[str, Column]
    reading: ReadOptions
    through: ForeignKey | None = None

    @property
    def public(self) -> bool:
        return self.person is None and self.through is None


@dataclass(frozen=True)
class Spark:
    master: str | None = None
    folder: str | None = None
    """A URL, or an absolute path."""


@dataclass(frozen=True)
class Synth:
    """What is public about the rows, for synthetic tables."""

    impossible: tuple[str, ...] = ()
    """Conditions in SQL that no row meets."""
    bins: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)
    """By column, the values at which a new bin starts."""


@dataclass(frozen=True)
class Policy:
    name: str
    folder: Path
    source: str | None
    ledger: Path | str
    person: str | None
    """None when each row is a person."""
    budget: Budget
    limits: Limits
    columns: Mapping[str, Column]
    reading: ReadOptions
    tables: Mapping[str, Joinable] = field(default_factory=dict)
    memory_gb: float | None = None
    spark: Spark = Spark()
    exact_levels: tuple[str, ...] = ()
    """The levels of census tables whose totals are public, and so may have no noise."""
    complete_columns: tuple[str, ...] = ()
    """Those with a listed key in every row, so that a census by them leaves no row out."""
    file: Path | None = None
    """None for a mapping."""
    weight: str | None = None
    """The column of survey weights."""
    synth: Synth = Synth()

    def table(self, name: str) -> "Policy | Joinable":
        return self if name == self.name else self.tables[name]

    def keys_of(self, table: str) -> list[tuple[str, ...]]:
        """The keys by which other tables reach this one. No two of its rows may share one."""
        links = (each.through for each in self.tables.values())
        return list(dict.fromkeys(link.key for link in links if link and link.table == table))

    @property
    def spark_folder(self) -> str | None:
        """Where Spark keeps its private files. None for an experiment that names no place."""
        beside = f"{self.ledger.resolve()}.spark" if isinstance(self.ledger, Path) else None
        return self.spark.folder or beside

    @property
    def all_columns(self) -> dict[str, Column]:
        """Its own columns by name, and other tables' as TABLE.NAME."""
        return dict(self.columns) | {
            f"{table}.{name}": column
            for table, joinable in self.tables.items()
            for name, column in joinable.columns.items()
        }


def policy_terms(policy: Policy) -> Terms:
    """What a table or a training run under this policy tells its ledger."""
    budget, unit = policy.budget, "row" if policy.person is None else "person"
    return Terms(
        unit, budget.limits, policy.person, budget.column, budget.accounting, budget.composition
    )


def source_of(policy: Policy, frame: object = None, table: str | None = None) -> Source:
    """The rows of a table, by default the policy's own: `frame`, or else its `source`."""
    own = policy if table is None or table == policy.name else policy.tables[table]
    if frame is not None:
        return FrameSource(frame, own.reading)
    if own.source is None:
        where = "The policy" if own is policy else f"[tables.{table}]"
        raise PolicyError(f"{where} has no `source`. Name a file, or pass a frame as data=.")
    if not is_address(own.source):
        return FileSource(policy.folder, own.source, own.reading)
    private: list[Policy | Joinable] = [
        policy,
        *(t for t in policy.tables.values() if not t.public),
    ]
    located = [at for each in private if (at := location(each.source, each.reading))]
    is_public = isinstance(own, Joinable) and own.public
    return PostgresSource(own.source, own.reading, own.person, located if is_public else None)


def location(source: str | None, reading: ReadOptions) -> Location | None:
    """Where a table is, if it is on a server."""
    if source is None or reading.table is None or not is_address(source):
        return None
    return Location.of(source, reading.table)
