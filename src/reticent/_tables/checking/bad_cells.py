"""Cells that have two readings or none, and rows that are left out. Many of them are refused."""

from collections.abc import Iterator

from reticent._sources import literal
from reticent._sources.columns import Fault
from reticent._sources.faults import TWO_READINGS, Finding
from reticent._sources.selection import findings, without_values
from reticent._sources.spellings import among
from reticent._tables.checking.rows import Problem, Rows, listed
from reticent._tables.checking.shapes import Shapes

_STRAYS, _STRAY_PART = 2, 0.01  # so few, or so small a part, change an answer little
_IN_READ = "in the policy's [read]"


def bad_cells(rows: Rows, *, strays_too: bool) -> Iterator[Problem]:
    checked = {"", "tier", *rows.ids.values(), *rows.columns}  # a broken line has no alias
    for alias, finding in findings(rows.db, rows.cells, rows.names):
        if finding.fault == Fault.NOT_A_KEY or alias not in checked:
            continue
        if finding.fault == Fault.NO_ID and alias not in rows.owner:  # left to `faulty_keys`
            continue
        condition = f"{alias}_fault = {finding.fault}" if alias else "broken"
        refusal = _refusal(rows, alias, finding, condition)
        if refusal or strays_too:
            remedy, settings = refusal or ("", [*finding.settings])
            yield Problem(
                finding.fault.name.lower(),
                finding.column or None,
                f"{finding.cause} {remedy}" if refusal else str(finding),
                *rows.where(condition, broken=not alias),
                rows.commonest(f"{alias}_cell", condition) if alias else [],
                settings,
                refused=bool(refusal),
            )


def never_given(rows: Rows, shapes: Shapes) -> Iterator[Problem]:
    """JSON Lines has no header in which a misspelt name would show."""
    if not any(scan.broken for scan in rows.cells.scans) or shapes.extent[:, 1].sum() <= _STRAYS:
        return
    declared = {alias: rows.names[alias] for alias in rows.columns}
    for name in without_values(rows.db, rows.cells, declared):
        message = (
            f"No row has a value for {name!r}. Correct its name, or take it out of the policy."
        )
        yield Problem("no_values", name, message, refused=True)


def _refusal(
    rows: Rows, alias: str, finding: Finding, condition: str
) -> tuple[str, list[str]] | None:
    """The remedy and its settings, unless the cells are strays."""
    fault, count = finding.fault, finding.count
    if fault in TWO_READINGS:
        return finding.remedy, [*finding.settings]
    if fault == Fault.NO_ID and "missing ids" in rows.reading.accept:
        return None
    if fault == Fault.NO_TIER:
        condition += f" AND {_not_meant(rows)}"
        if (count := rows.count(condition)) <= _STRAYS:
            return None
    filled = f"{alias} NOT NULL OR {condition}" if fault == Fault.UNREADABLE else "TRUE"
    cells = rows.count(filled) + (0 if alias else count)
    if count <= max(min(_STRAYS, cells - 1), _STRAY_PART * cells):
        return None
    if fault == Fault.BROKEN_LINE:
        return "Repair them, or remove them.", []
    if fault == Fault.NO_ID:
        setting = rows.accepting("missing ids")
        return f"Fill in their ids or, to leave them out, set {setting} {_IN_READ}.", [setting]
    words = rows.commonest(f"{alias}_cell", condition)
    setting = listed("missing", [*rows.reading.missing, *filter(str.isprintable, words)])
    other = "correct them or the tiers" if alias == "tier" else "correct them or the column's type"
    return (
        f"If they mean that there is no value, add them to `missing` {_IN_READ}; if not, {other}. "
        f"{finding.remedy}".rstrip(),
        [setting],
    )


def _not_meant(rows: Rows) -> str:
    """SQL for a cell that names no tier by mistake: it nearly spells one, or no cell names one.

    Any other, such as a blank, 0 or `withdrawn`, is a person's own choice to be left out.
    """
    marked = among("COALESCE(trim(tier_cell), '')", ["", *rows.reading.missing])
    if not rows.count("tier >= 0"):
        return f"NOT {marked}"
    nearly = (
        f"damerau_levenshtein(lower(tier_cell), {literal(name.lower())}) <= {1 + len(name) // 6}"
        for name in rows.tiers
        if any(map(str.isalpha, name))
    )
    return f"NOT {marked} AND ({' OR '.join(['FALSE', *nearly])})"
