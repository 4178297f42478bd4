"""Private keys as small integers, so that partitions can weigh them as `engines.keys` says."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from reticent._noise import Integers
from reticent._tables.engines import keys, sql_tree
from reticent._tables.engines.duckdb.arithmetic import Int64s, ends_of_runs
from reticent._tables.engines.duckdb.bounding import Partition, column
from reticent._tables.engines.duckdb.partitioning import TooManyRows
from reticent._tables.engines.sql_tree import Select
from reticent._tables.engines.workspace import Workspace, fetched
from reticent._tables.plan.frozen import Plan

_HASHED_AT_ONCE = 1 << 17
_BYTES_A_KEY = 64  # beside the key itself, while all are told apart
_CODE = sql_tree.column("code")


class Holdings(NamedTuple):
    """A partition's people, each with each of their keys."""

    codes: Int64s
    given: Int64s
    """By those within the cap."""
    beyond_cap: pa.Table
    """The others' `person` and `code`, and what is `given` if they keep that key."""


class KeyCodes:
    """A row's `key` is its place among the keys of all batches in turn. Equal keys share a code.

    Assumes that keys which SQL takes as equal have the same bytes: no NaN, -0.0 or collation.
    """

    def __init__(self, space: Workspace, plan: Plan, name: str, room: int) -> None:
        self._space, self._plan, self._name, self._room = space, plan, name, room
        self._names, self._listed, self._count = keys.key_names(plan), list[pa.RecordBatch](), 0
        self._listing = threading.Lock()

    def numbered(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch with `key` in place of its key columns. Any thread may call it."""
        places, distinct = _told_apart(batch.select(self._names))
        with self._listing:
            first, self._count = self._count, self._count + len(distinct)
            self._room -= 2 * distinct.nbytes + _BYTES_A_KEY * len(distinct)
            if self._room < 0 or self._count >= 2**31:
                raise TooManyRows
            self._listed.append(distinct)
        places = (places + first).astype(np.int16 if first + len(distinct) < 2**15 else np.int32)
        return batch.drop_columns(self._names).append_column("key", pa.array(places))

    def close(self) -> None:
        """After the last batch."""
        codes, self._keys = _told_apart(pa.concat_batches(self._listed))
        self._listed.clear()
        self._codes = codes.astype(np.int64)
        self._unkeyed = np.all([np.asarray(part.is_null()) for part in self._keys.columns], axis=0)

    def holdings(self, partition: Partition, cap: int) -> Holdings:
        bits, codes = len(self._keys).bit_length(), self._codes[column(partition.rows, "key")]
        pairs = partition.owners << bits | codes
        if self._unkeyed.any():
            pairs = pairs[~self._unkeyed[codes]]
        if partition.size << bits < 2**31:  # these sort in half the time
            pairs = pairs.astype(np.int32)
        pairs.sort()
        pairs = pairs[ends_of_runs(pairs)].astype(np.int64, copy=False)
        owners, codes = pairs >> bits, pairs & (2**bits - 1)
        held = np.bincount(owners, minlength=partition.size)
        shares = np.array([0, *keys.key_shares(cap)])[np.minimum(held, cap)]
        given, beyond = keys.given(shares, partition.weights)[owners], (held > cap)[owners]
        over = np.flatnonzero(beyond)
        listed = {"person": partition.ids.take(owners[over]), "code": codes[over]}
        others = pa.table(listed | {"given": given[over]})
        given[over] = 0
        return Holdings(codes, given, others)

    def totals(self, holdings: Iterable[Holdings], cap: int) -> tuple[pa.Table, Integers]:
        totals, waiting = np.zeros(len(self._keys), np.int64), list[pa.Table]()
        for each in holdings:
            np.add.at(totals, each.codes, each.given)
            if sum(map(len, waiting)) > _HASHED_AT_ONCE:
                np.add.at(totals, *self._kept(waiting, cap))
                waiting.clear()
            waiting.append(each.beyond_cap)
        np.add.at(totals, *self._kept(waiting, cap))
        return keys.in_order(self._space, self._plan, self._table("total", totals))

    def places(self, plan: Plan) -> Int64s:
        """For each `key`, its place among `plan.keys`."""
        known = self._table("code", np.arange(len(self._keys)))
        joined, chosen = keys.with_chosen(self._space, plan, known, f"{self._name}_chosen")
        found = fetched(self._space, Select([_CODE, chosen.named("place")], joined))
        places = np.zeros(len(self._keys), np.int64)
        places[column(found, "code")] = column(found, "place")
        return places[self._codes]

    def _kept(self, beyond_cap: list[pa.Table], cap: int) -> tuple[Int64s, Int64s]:
        """SQL says which keys they keep, so that the choice is the same in every back end."""
        holders = pa.concat_tables(beyond_cap, promote_options="permissive")
        for name, part in zip(self._names, self._keys.take(column(holders, "code")), strict=True):
            holders = holders.append_column(name, part)
        table = self._space.register(f"{self._name}_holders", holders)
        kept = keys.capped(self._plan, cap, table, [_CODE, sql_tree.column("given")])
        found = fetched(self._space, kept)
        return column(found, "code"), column(found, "given")

    def _table(self, name: str, values: Int64s) -> str:
        table = pa.table(self._keys).append_column(name, pa.array(values))
        return self._space.register(f"{self._name}_{name}", table)


def _told_apart(rows: pa.RecordBatch) -> tuple[Integers, pa.RecordBatch]:
    """Each row's place among the distinct rows, and those."""
    coded = rows[0].dictionary_encode(null_encoding="encode")
    distinct = [coded.dictionary]
    for part in rows.columns[1:]:
        own = part.dictionary_encode(null_encoding="encode")
        pairs = coded.indices.to_numpy().astype(np.int64) << 32 | own.indices.to_numpy()
        coded = pa.array(pairs).dictionary_encode()
        earlier, latest = np.divmod(coded.dictionary.to_numpy(), 2**32)
        distinct = [*(each.take(earlier) for each in distinct), own.dictionary.take(latest)]
    return coded.indices.to_numpy(), pa.record_batch(distinct, names=rows.schema.names)
