"""One release's tables on Spark.

Spark works a lost partition out again. So each source is copied once to files that never change,
and every statement is a deterministic function of those: it gives the same however often it runs.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa

from reticent._errors import PolicyError
from reticent._policy import Policy
from reticent._progress import working
from reticent._tables.engines.dialect import Dialect
from reticent._tables.engines.spark import leftovers
from reticent._tables.engines.spark.dialect import SPARK
from reticent._tables.engines.spark.folders import Folder, no_rows
from reticent._tables.engines.spark.session import (
    Frame,
    Session,
    beside,
    failures,
    is_local,
    private_folder,
    wait_for_executor,
)

WORKER_SECONDS = 120
_SMALL, _LARGE = 4 << 20, 64 << 20  # bytes in a partition
_FEWEST, _MANY = 2, 2000


def shared(frame: Frame, size: int) -> Frame:
    """Rows that the driver may see. If their bytes are few, each executor gets them all."""
    return frame.hint("broadcast") if size < _LARGE else frame


@contextmanager
def opened(users: Session, policy: Policy, *, paid: bool) -> Iterator["SparkSpace"]:
    """Unless it is `paid` for, the space reads no rows: its copies are empty."""
    with working("Working on Spark"), beside(users, paid=paid) as session:
        leftovers.clear(partial(_removed, session))
        space = SparkSpace(session, policy, paid)
        try:
            yield space
        finally:
            space.clear()


def _removed(session: Session, address: str) -> bool:
    with suppress(*failures()):
        Folder(session, address).remove()
        return True
    return False


class SparkSpace:
    sql: Dialect = SPARK

    def __init__(self, session: Session, policy: Policy, paid: bool) -> None:
        self.session, self.policy, self.paid = session, policy, paid
        self.local = is_local(session.sparkContext.master)
        self._mark, self._views, self._cached = secrets.token_hex(8), list[str](), list[Frame]()
        self.home_address = policy.spark_folder or str(private_folder())
        self.home = Folder(session, self.home_address)
        """Where files are kept from one release to the next."""
        near = self.local and policy.spark.folder is None
        self._root = Folder(session, str(private_folder())) if near else self.home
        self._scratch, self._copies, self.copied_bytes = self._root / f"scratch-{self._mark}", 0, 0

    def view(self, frame: Frame, name: str = "table") -> str:
        self._views.append(view := f"{name}_{len(self._views)}_{self._mark}")
        frame.createTempView(view)
        return view

    def register(self, name: str, table: pa.Table) -> str:
        return self.view(shared(self.session.createDataFrame(table), table.nbytes), name)

    def secret(self, text: str) -> str:
        """As a table, since statements and plans are shown in Spark's pages and logs."""
        return f"(SELECT max(word) FROM {self.register('secret', pa.table({'word': [text]}))})"

    def stage(self, name: str, sql: str, *, stored: bool) -> str:
        frame = self.session.sql(sql)
        if stored and self.paid:
            self._cached.append(frame.persist())
        return self.view(frame, name)

    def fetch(self, sql: str) -> pa.Table:
        return self.session.sql(sql).toArrow()

    def new_folder(self) -> Folder:
        if not self._copies and self._root is self.home:
            leftovers.note(self._scratch.address)
        self._root.make()
        self._copies += 1
        return self.private(self._scratch) / str(self._copies)

    def private(self, folder: Folder) -> Folder:
        """A cluster's executors may be another user, so there its parent's rights must guard it."""
        if self.local:
            folder.make()
        return folder

    def copied(self, frame: Frame, schema: object = None) -> Frame:
        """The frame's rows as they are now, read back in our session as `schema`."""
        if not self.paid:
            return no_rows(self.session, schema or frame.schema)
        folder = self.new_folder()
        folder.write(frame, quickly=True)
        return self._read_back(folder, schema or frame.schema)

    def moved(self, file: Path, schema: object) -> Frame:
        folder = self.new_folder()
        folder.take(file)
        return self._read_back(folder, schema)

    def _read_back(self, folder: Folder, schema: object) -> Frame:
        """Read a copy, and size the partitions to all copies so far. Small ones hash quickest."""
        sizes = folder.parquet_sizes()
        self.copied_bytes += sum(sizes.values())
        partitions = max(
            min(self.copied_bytes // _SMALL, _MANY), self.copied_bytes // _LARGE, _FEWEST
        )
        self.session.conf.set("spark.sql.shuffle.partitions", partitions)
        return folder.read(schema, sizes)

    def check_cluster(self) -> None:
        """What an executor writes to a folder that is not shared is lost without an error."""
        folder = self.new_folder()
        if self.local:
            return
        wait_for_executor(self.session, WORKER_SECONDS)
        tasks = 2 * self.session.sparkContext.defaultParallelism
        folder.write(probe := self.session.range(tasks, numPartitions=tasks))
        if folder.read(probe.schema).count() != tasks:
            raise PolicyError(
                f"Not all of Spark's executors share the folder {self._root.address}. Set `folder` "
                "in [spark] to one that they and this machine all reach."
            )

    def clear(self) -> None:
        if self._copies:
            self._scratch.remove()
        for frame in reversed(self._cached):
            frame.unpersist()
        for view in reversed(self._views):
            self.session.catalog.dropTempView(view)
