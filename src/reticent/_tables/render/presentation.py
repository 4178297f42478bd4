"""How someone wants a release shown. It is no part of the request, and changes no number."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from reticent._errors import QueryError, suggest
from reticent._tables.render.wording import key_text, one_line

ENDS = ("_low", "_high")
_LONGEST = 300


@dataclass(frozen=True)
class Presentation:
    title: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """By COLUMN, or by COLUMN:KEY for one of its keys."""
    percent: frozenset[str] = frozenset()

    def __or__(self, later: "Presentation") -> "Presentation":
        labels = {**self.labels, **later.labels}
        return Presentation(later.title or self.title, labels, self.percent | later.percent)

    def key_labels(self, column: str) -> dict[str, str]:
        start = f"{column}:"
        return {
            n.removeprefix(start): text for n, text in self.labels.items() if n.startswith(start)
        }

    def check(self, columns: Collection[str]) -> None:
        """Refuse a name that is not among the result's `columns`. It needs no rows."""
        estimates = [name for name in columns if all(name + end in columns for end in ENDS)]
        ends = {name + end for name in estimates for end in ENDS}
        shown = [name for name in columns if name not in ends]
        keyed = tuple(f"{name}:" for name in shown if name not in estimates)
        for name in self.labels:
            if name not in shown and not name.startswith(keyed):
                raise QueryError(f"The result has no {name!r} to label. {suggest(name, shown)}")
        for name in sorted(self.percent.difference(estimates)):
            raise QueryError(
                f"The result has no estimate {name!r} to show as a percentage. "
                + suggest(name, estimates)
            )


def read_presentation(
    title: object = None, labels: object = None, percent: object = None
) -> Presentation:
    """Under a column's name, `labels` has its label, or a mapping from its keys to theirs."""
    if not isinstance(labels, Mapping | None):
        raise QueryError('labels must map columns to their labels, as in {"n": "People"}.')
    flat: dict[str, object] = {}
    for name, label in (labels or {}).items():
        if isinstance(label, Mapping):
            flat |= {f"{name}:{key_text(key)}": each for key, each in label.items()}
        else:
            flat[str(name)] = label
    names = [percent] if isinstance(percent, str) else () if percent is None else percent
    if not isinstance(names, Iterable) or isinstance(names, Mapping):
        raise QueryError('percent must list the columns to show as percentages, as in ["rate"].')
    return Presentation(
        None if title is None else _text(title, "A title"),
        {name: _text(label, f"The label of {name!r}") for name, label in flat.items()},
        frozenset(map(str, names)),
    )


def _text(text: object, what: str) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > _LONGEST:
        raise QueryError(f"{what} must be text of 1 to {_LONGEST} characters.")
    return one_line(text)
