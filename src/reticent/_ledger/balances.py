"""The secret files of individual accounting: each person's spending, and the key that hides who.

The ledger notes, publicly, which key is in use and how many debits there have been. So a missing,
foreign or out-of-date balance file is noticed, and is never taken for a fresh start.
"""

import hashlib
import io
import json
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from reticent._accounting import Account, Movers
from reticent._errors import PolicyError
from reticent._files import discard_drafts, drafted
from reticent._ledger.identity import RECOVERY
from reticent._ledger.ledger import Ledger, Notes
from reticent._ledger.movers import movers_from_json

FORMAT_VERSION = 1
PARQUET_FORMAT = "parquet-1"
SUFFIXES = (".balances", ".key")
EPSILON_UNITS, DELTA_UNITS = 10**18, 10**36
SCHEMA = pa.schema(
    {"id": pa.binary(), "epsilon": pa.decimal128(38, 0), "delta": pa.decimal128(38, 0)}
)


@dataclass(frozen=True)
class ParquetFiles:
    """Spending that Spark keeps, in files that are written once. The balance file names them."""

    folder: str
    """Its name within Spark's folder."""
    digests: Mapping[str, str]
    """Each file's SHA-256, by its name. Parquet's own checksums do not cover its footer."""


@dataclass(frozen=True)
class Spending:
    key: str
    """Hexadecimal. A person's id is stored as the first 16 bytes of SHA-256(key, then id)."""
    table: pa.Table | ParquetFiles
    """In SCHEMA, with costs in whole units."""
    debits: int

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(bytes.fromhex(self.key)).hexdigest()[:16]


class Balances:
    """Read and changed only under the ledger's write lock, so no debit overwrites another."""

    def __init__(self, ledger: Ledger, spark_folder: str | None = None) -> None:
        self._ledger, self.terms, self.spark_folder = ledger, ledger.terms, spark_folder
        self._memory: Spending | None = None
        self._paths = [Path(f"{ledger.path}{suffix}") for suffix in SUFFIXES if ledger.path]
        self._unassigned = Movers()

    def accounts(self) -> dict[str, Account]:
        """Each tier's `remaining` is what a balance there may reach, as of the last reading.

        Nobody knows who paid for charges whose debits were lost, so everyone is taken to have.
        """
        movers = self._unassigned.under(self.terms.limits.values(), self.terms.concentrated)
        return {
            name: replace(self.terms.account(name), movers=movers) for name in self.terms.limits
        }

    def read(self) -> Spending:
        """With its table in memory, whichever engine debited last."""
        with self.held() as (spending, _):
            return self._in_memory(spending)

    def debit(self, update: Callable[[Spending], pa.Table]) -> None:
        """Replace the spending with `update`'s. It is on disk when this returns."""
        with self.held() as (old, commit):
            commit(update(self._in_memory(old)).cast(SCHEMA))
            if isinstance(old.table, ParquetFiles):
                shutil.rmtree(self._local(old.table), ignore_errors=True)

    @contextmanager
    def held(self) -> Iterator[tuple[Spending, Callable[[pa.Table | ParquetFiles], None]]]:
        """The spending as it is kept, and a way to commit a debit while nobody else can.

        Commit even if nobody paid, so that the ledger's note says nothing of who did.
        """
        with self._ledger.locked() as notes:
            old = self.current(notes)
            yield old, lambda new: self._save(replace(old, table=new, debits=old.debits + 1), notes)

    def are_remote(self) -> bool:
        """Whether Spark alone can read them."""
        with self.held() as (spending, _):
            return isinstance(spending.table, ParquetFiles) and "://" in (self.spark_folder or "")

    def lost(self, files: ParquetFiles) -> PolicyError:
        return PolicyError(
            f"The balances in {self.spark_folder}/{files.folder} are missing or damaged. Correct "
            "`folder` in [spark], or restore it with the ledger, its .balances and its .key from "
            "one backup: starting at zero would forget past spending."
        )

    def _local(self, files: ParquetFiles) -> Path:
        if self.spark_folder is None or "://" in self.spark_folder:
            raise PolicyError(
                f"The balances are in {self.spark_folder}, which only Spark reads. Use that engine."
            )
        return Path(self.spark_folder, files.folder)

    def _in_memory(self, spending: Spending) -> Spending:
        if not isinstance(files := spending.table, ParquetFiles):
            return spending
        import pyarrow.parquet as pq

        parts = [pq.read_table(pa.BufferReader(each)) for each in self.contents(files)]
        tables = [SCHEMA.empty_table(), *(part.cast(SCHEMA) for part in parts)]
        return replace(spending, table=pa.concat_tables(tables))

    def contents(self, files: ParquetFiles) -> Iterator[bytes]:
        """Each file as it was written, or a refusal."""
        folder = self._local(files)
        for name, digest in files.digests.items():
            try:
                content = (folder / name).read_bytes()
            except OSError:
                raise self.lost(files) from None
            if hashlib.sha256(content).hexdigest() != digest:
                raise self.lost(files)
            yield content

    def current(self, notes: Notes) -> Spending:
        """What goes with these notes. With none of its own there, it starts the files."""
        self._unassigned = movers_from_json((notes.latest(RECOVERY) or {}).get("unassigned", {}))
        noted = notes.latest("balances")
        if noted is None:
            return self._start(notes)
        found = self._memory or self._load()
        if found.fingerprint != noted["key"]:
            raise self._refusal("belong to another ledger")
        # A crash between the file and the note leaves the file ahead, which loses nothing.
        if found.debits < noted["debits"]:
            raise self._refusal("are older than the ledger")
        return found

    def check_unused(self) -> None:
        """A start that was cut short leaves files without a debit, and those can be replaced."""
        if self._paths and self._paths[0].exists() and self._load().debits:
            raise self._refusal("hold spending that this ledger does not know of")

    def _start(self, notes: Notes) -> Spending:
        self.check_unused()
        fresh = Spending(secrets.token_hex(32), SCHEMA.empty_table(), 0)
        if self._paths:
            self._paths[0].unlink(missing_ok=True)
            _write(self._paths[1], {"key": fresh.key}, b"")
        self._save(fresh, notes)
        return fresh

    def _save(self, spending: Spending, notes: Notes) -> None:
        mark = {"key": spending.fingerprint, "debits": spending.debits}
        if self._paths and isinstance(spending.table, ParquetFiles):
            listing = json.dumps(vars(spending.table)).encode()
            _write(self._paths[0], {"format": PARQUET_FORMAT, **mark}, listing)
        elif self._paths:
            # Most of an amount's bytes are zero, and the disk is slower than LZ4.
            sink, options = io.BytesIO(), pa.ipc.IpcWriteOptions(compression="lz4")
            with pa.ipc.new_stream(sink, SCHEMA, options=options) as writer:
                writer.write_table(spending.table)
            _write(self._paths[0], mark, sink.getvalue())
        else:
            self._memory = spending
        notes.add("balances", mark)

    def _load(self) -> Spending:
        try:
            (mark, body), (secret, _) = map(_read, self._paths)
            if mark["format"] == PARQUET_FORMAT:
                table = ParquetFiles(**json.loads(bytes(body)))
            else:
                table = pa.ipc.open_stream(pa.py_buffer(body)).read_all()
            spending = Spending(str(secret["key"]), table, int(mark["debits"]))
        except OSError as error:
            raise self._refusal(f"cannot be read ({error.filename}: {error.strerror})") from None
        except (ValueError, LookupError, TypeError):
            raise self._refusal("are damaged") from None
        if mark["key"] != spending.fingerprint:
            raise self._refusal("do not match their key")
        return spending

    def _refusal(self, cause: str) -> PolicyError:
        return PolicyError(
            f"The balances in {self._ledger.path}.balances {cause}. Restore the ledger, its "
            ".balances and its .key from one backup: starting at zero would forget past spending."
        )


def stored_mark(ledger: Path) -> dict[str, Any] | None:
    """The key's fingerprint and the number of debits in a ledger's balance file, if it is whole."""
    with suppress(OSError, ValueError, LookupError):
        header = _read(Path(f"{ledger}{SUFFIXES[0]}"))[0]
        return {"key": header["key"], "debits": int(header["debits"])}
    return None


def _write(path: Path, header: dict[str, object], body: bytes) -> None:
    """A line of JSON, the body, and the SHA-256 of both."""
    line = json.dumps({"format": FORMAT_VERSION, **header}).encode() + b"\n"
    digest = hashlib.sha256(line)
    digest.update(body)
    with suppress(OSError):
        discard_drafts(path)  # what a killed process left is as secret as the file
    with drafted(path, replace=True) as draft, draft.open("wb") as stream:
        stream.writelines([line, body, digest.digest()])


def _read(path: Path) -> tuple[dict[str, str | int], memoryview]:
    with path.open("rb") as stream:
        line, rest = stream.readline(1000), memoryview(stream.read())
    header = json.loads(line)
    if not isinstance(header, dict):
        raise ValueError
    if header["format"] not in (FORMAT_VERSION, PARQUET_FORMAT):
        raise PolicyError(f"{path} has format {header['format']!r}. Upgrade Reticent to read it.")
    digest = hashlib.sha256(line)
    digest.update(rest[:-32])
    if digest.digest() != rest[-32:]:
        raise ValueError
    return header, rest[:-32]
