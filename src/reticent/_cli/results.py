"""Where a release goes, and in what format."""

import glob
import re
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING

from reticent._cli.options import ReleaseFormat
from reticent._cli.release_text import receipt_text, release_text
from reticent._cli.synth_text import mark_csv, synthetic_text
from reticent._cli.terminal import emit, prose, say
from reticent._errors import QueryError
from reticent._files import drafted
from reticent._tables.render.plain import json_text
from reticent._tables.render.presentation import Presentation, read_presentation

if TYPE_CHECKING:
    from reticent import Release

_ENDINGS = {
    ".csv": ReleaseFormat.csv,
    ".json": ReleaseFormat.json,
    ".parquet": ReleaseFormat.parquet,
    ".html": ReleaseFormat.html,
    ".htm": ReleaseFormat.html,
}
_ONE_TABLE = {"csv": "CSV", "parquet": "Parquet"}


def presentation(
    title: object, labels: list[str] | None = None, percent: list[str] | None = None
) -> Presentation:
    """From --title, --label and --percent."""
    named = {}
    for each in labels or ():
        name, *text = re.split("(?<![<>])=", each, maxsplit=1)  # a key may be ">=65"
        if not text:
            raise QueryError(f"Give --label as COLUMN=TEXT or COLUMN:KEY=TEXT, not {each!r}.")
        named[name] = text[0]
    return read_presentation(title, named, percent)


class Destination:
    """It is checked when made, which is before any charge."""

    def __init__(
        self,
        policy: Path,
        format: ReleaseFormat | None,
        output: Path | None,
        presentation: Presentation | None = None,
        *,
        several: bool = False,
    ) -> None:
        self.presentation = presentation or Presentation()
        self.output = output and _writable(output, policy)
        self.format = _format(format, output)
        if several and self.format in _ONE_TABLE:
            raise QueryError(
                f"Several queries make several tables, and {_ONE_TABLE[self.format]} holds one. "
                "Use another format, and then `reticent show POLICY ID --part NAME --output "
                f"FILE.{self.format}`, which is free."
            )

    def send(self, release: "Release") -> None:
        try:
            self._send(release._presented(self.presentation))
        except KeyboardInterrupt:
            say(f"Stopped. Release {release.id!r} is paid for: `reticent show` prints it, free.")
            raise

    def _send(self, release: "Release") -> None:
        if self.output is None:
            emit(self._text(release))
        else:
            self._write(self.output, release)
        if self.output or self.format in {"csv", "html"}:
            for line in receipt_text(release.receipt).splitlines():
                say(line)
            say(
                f"Stored as {release.id}"
                + (f", and written to {self.output}." if self.output else ".")
            )

    def _text(self, release: "Release") -> str:
        if self.format == "json":
            return json_text(release._json())
        if self.format == "csv":
            return release._csv()
        if self.format == "html":
            # In ASCII, the page is right whatever the encoding of standard output.
            return release.to_html().encode("ascii", "xmlcharrefreplace").decode()
        stored = f"- Stored as {release.id}: `reticent show` prints it again, free."
        text = synthetic_text if "synthetic" in release.receipt else release_text
        return text(release) + prose(stored)

    def _write(self, path: Path, release: "Release") -> None:
        try:
            if self.format == "csv" and "synthetic" in release.receipt:
                mark_csv(path, release)
            with drafted(path, replace=True, private=False) as draft:
                if self.format == "parquet":
                    _write_parquet(draft, release)
                else:
                    draft.write_text(self._text(release), encoding="utf-8")
        except OSError as error:
            raise QueryError(
                f"{path} could not be written: {error.strerror or error}. The answer is stored: "
                f"get it free with `reticent show POLICY {release.id}`."
            ) from None


def _write_parquet(path: Path, release: "Release") -> None:
    import pyarrow.parquet as pq

    about = {"reticent.id": release.id, "reticent.receipt": json_text(release.receipt).strip()}
    table = release.to_arrow()
    with path.open("wb") as file:
        pq.write_table(table.replace_schema_metadata((table.schema.metadata or {}) | about), file)


def _format(given: ReleaseFormat | None, output: Path | None) -> ReleaseFormat:
    if output is None:
        if given == "parquet":
            raise QueryError("Parquet cannot be printed. Add --output FILE.parquet.")
        return given or ReleaseFormat.table
    ending = output.suffix.lower()
    named = _ENDINGS.get(ending)
    if given and named and given != named:
        raise QueryError(
            f"--format {given} disagrees with the name {output.name}. Drop it, or change the name."
        )
    if not (given or named or ending in {"", ".txt"}):
        raise QueryError(
            f"Reticent writes no {ending} files. End the name in .html, .csv, .json, .parquet or "
            ".txt, or give --format."
        )
    return given or named or ReleaseFormat.table


def _writable(output: Path, policy_file: Path) -> Path:
    from reticent._ledger.balances import SUFFIXES
    from reticent._policy import read_policy
    from reticent._sources import FileSource
    from reticent._sources.postgres import is_address

    policy, path = read_policy(policy_file), output.resolve()
    named = [policy.source, *(table.source for table in policy.tables.values())]
    patterns = [each for each in named if each and not is_address(each)]
    sources = [file for each in patterns for file in FileSource(policy.folder, each).files()]
    if any(_would_match(path, policy.folder, each) for each in patterns):
        sources.append(path)  # it would be read as rows next time
    ledger = [f"{Path(policy.ledger).resolve()}{suffix}" for suffix in ("", "-journal", *SUFFIXES)]
    if str(path) in ledger or path in {each.resolve() for each in (policy_file, *sources)}:
        raise QueryError(
            f"--output {output} is the policy, its ledger or its source. Pick another."
        )
    try:
        if path.exists() and not path.is_file():
            raise OSError(0, "it is not a regular file")
        if path.exists():
            with path.open("rb") as existing:
                if existing.read(15) == b"SQLite format 3" or path.suffix in SUFFIXES:
                    raise OSError(0, "it may be part of another policy's ledger")
        # As long a name as the draft will have.
        tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.{'0' * 14}").close()
    except OSError as error:
        raise QueryError(
            f"--output {output} cannot be written: {error.strerror}. Pick another."
        ) from None
    return path


def _would_match(path: Path, folder: Path, source: str) -> bool:
    """Whether a new file would be in this source folder, or match this glob."""
    pattern = Path(source)
    above = pattern if pattern.name == "**" else pattern.parent
    folder_pattern = Path(glob.escape(str(folder.resolve()))) / above
    found = glob.glob(str(folder_pattern), recursive=True)  # noqa: PTH207
    folders = {Path(each).resolve() for each in found}
    matches = path.parent in folders and fnmatch(path.name, pattern.name)
    return matches or path.is_relative_to((folder / source).resolve())
