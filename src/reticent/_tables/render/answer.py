"""All that is known about a release when it is shown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from reticent._tables.plan.receipt import Receipt
from reticent._tables.render.wording import own_notes

_TITLES = {
    "sizes": "How many people are in each tier",
    "bias": "Whether the tiers differ in {column}",
    "bounds": "Bounds for {column}",
    "census": "Census tables",
}


@dataclass(frozen=True)
class Asked:
    """The kind and the request of a release's ledger entry. Both are public."""

    kind: str = "query"
    request: Mapping[str, Any] = field(default_factory=dict)
    part: str | None = None
    """Which query of a batch, if this is only one of them."""

    @property
    def sql(self) -> str | None:
        whole = self.request
        own = whole if self.part is None else whole.get("queries", {}).get(self.part, {})
        return str(own["sql"]) if "sql" in own else None

    @property
    def has_null_groups(self) -> bool:
        """Whether a null key is a group. In a census it means all, and in bounds, none found."""
        return self.kind not in {"census", "bounds"}

    @property
    def title(self) -> str | None:
        """None for a query with no name, which is best named by its columns."""
        if self.part is None and self.kind in _TITLES:
            return _TITLES[self.kind].format(column=self.request.get("column"))
        return self.part


@dataclass(frozen=True)
class Answer:
    """One table of a release."""

    asked: Asked
    table: pa.Table
    receipt: Receipt
    title: str | None = None
    """None for a query with no title and no name."""

    @property
    def finding(self) -> str | None:
        """The note that is the answer itself, for the kinds of release that lead with one."""
        return self.receipt["notes"][0] if self.asked.kind in {"bias", "bounds"} else None


@dataclass(frozen=True)
class Shown:
    """A release, with one answer or several."""

    id: str
    answers: list[Answer]
    receipt: Receipt
    title: str | None = None
    """The title that the whole was given. That of a lone answer is the answer's own."""

    def notes_of(self, answer: Answer) -> list[str]:
        """The notes that the release as a whole does not have."""
        return own_notes(answer.receipt, self.receipt["notes"])
