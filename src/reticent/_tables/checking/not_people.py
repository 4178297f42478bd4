"""Totals, subtotals and footnotes, known in any language by their shape and their sums.

Such a row holds everyone's values, past their limits. No one sign is enough, since an odd row may
be a person's: it must also add up the others, or stand apart at the end.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reticent._sources import literal
from reticent._tables.checking.rows import Problem, Rows, listed
from reticent._tables.checking.shapes import FILE, Cell, Form, Shapes
from reticent._tables.checking.subtotals import running_subtotals

_MOST_FILES = 200  # that are each looked at alone
_FILES_IN_ORDER = 3  # whose first rows are searched for running subtotals
_LONGEST_FOOTER = 20  # lines
_MANY = 5  # rows, whose sum or whose shape does not recur by chance
_TOWERING = 1.5  # how many times the largest value that it adds up a total is, at least
_LEVELS = 1, 2, 3  # of subtotals, each of which adds up all the rows once


def not_people(rows: Rows, shapes: Shapes) -> Iterator[Problem]:
    if "odd rows" in rows.reading.accept:
        return
    suspects = next(_suspects(rows, shapes), None)
    if suspects is None:
        for note in (note for scan in rows.cells.scans for note in scan.notes):
            if "person" not in rows.names:  # or else its label is no id, and it is left out
                yield Problem("total_row", None, f"{note} {_or_accept(rows)}", refused=True)
        return
    condition, cause = suspects
    count, places = rows.where(condition)
    labels = rows.commonest("person", condition) if "person" in rows.names else []
    remedy, settings = "Remove such rows from the source.", [rows.accepting("odd rows")]
    if count <= len(labels) and not any(map(str.isdigit, "".join(labels))):
        remedy = "Remove such rows, or add their labels to `missing` in the policy's [read]."
        settings.insert(0, listed("missing", [*rows.reading.missing, *labels]))
    message = f"{count:,} row{'s' * (count > 1)} {cause}. {remedy} {_or_accept(rows)}"
    yield Problem("total_row", None, message, count, places, labels, settings, refused=True)


def _or_accept(rows: Rows) -> str:
    return f"If every row is a person's, set {rows.accepting('odd rows')} in the policy's [read]."


def _suspects(rows: Rows, shapes: Shapes) -> Iterator[tuple[str, str]]:
    """SQL for some rows, and what they seem to be."""
    identified = "person" in rows.names
    files = np.unique(shapes.extent[:, 0])
    for file in files if files.size <= _MOST_FILES else [None]:
        some = shapes if file is None else shapes.among(shapes.extent[:, 0] == file)
        within = ["person NOT NULL"] * identified + [f"{FILE} = {file}"] * (file is not None)
        alone = [] if file is None else _largest(rows, some, file)
        for test, alias in chain(_totals(some), alone):
            cause = f"may be a total: in {rows.names[alias]!r} it adds up the other rows"
            yield " AND ".join([*within, test]), cause
        for test in _footers(some, identified) if file is not None else ():
            yield " AND ".join([*within, test]), "at the end may be a summary or a footnote"
    for file in files[:_FILES_IN_ORDER]:
        for alias, lines in running_subtotals(rows, [*shapes.amounts], file):
            cause = f"may be a subtotal: in {rows.names[alias]!r} it adds up the rows just above"
            yield f"{FILE} = {file} AND line IN ({', '.join(map(str, lines))})", cause
    if (shapes.forms >= Form.SPACED).any():
        yield from _labelled_ids(rows)


def _oddities(shapes: Shapes) -> Iterator[tuple[str, NDArray[np.bool_], bool]]:
    """SQL for rows that are odd in one way, their shapes, and whether the id is what is odd."""
    (form, forms), *cells = shapes.traits.items()
    usual = np.bincount(forms, shapes.extent[:, 1]).argmax()
    if (forms != usual).any():
        yield f"{form} <> {usual}", forms != usual, True
        yield from ((f"{form} = {each}", forms == each, True) for each in np.unique(forms))
    for cell, found in cells:
        if found.any() and not found.all():
            yield f"{cell} <> {Cell.USUAL}", found != Cell.USUAL, False
        for each in np.unique(found[found != Cell.USUAL]) if found.min() != found.max() else ():
            yield f"{cell} = {each}", found == each, False


def _totals(shapes: Shapes) -> Iterator[tuple[str, str]]:
    """SQL for rows whose values in a column add up to those of the rest, and that column."""
    oddities = list(_oddities(shapes))
    for alias, amounts in shapes.amounts.items():
        for test, odd, by_id in oddities:
            if _adds_up(amounts[odd], amounts[~odd], by_id):
                yield test, alias


def _largest(rows: Rows, shapes: Shapes, file: int) -> Iterator[tuple[str, str]]:
    """A total that has no odd cell is still the largest value: the sum of all above or below it."""
    for alias, amounts in shapes.amounts.items():
        (total, values), (most, line) = amounts[:, :2].sum(0), amounts[amounts[:, 2].argmax(), 2:]
        if values <= 3 or not most < abs(total) <= 8 * most:  # gains and losses may cancel
            continue
        # With no id to go by, a last row is doubted sooner.
        last = line == shapes.extent[:, 3].max() and "person" not in rows.names and most >= 20
        usable = f"{FILE} = {file} AND {alias} <> 0 AND abs({alias}) < 1e100"
        sides = rows.db.sql(
            f"SELECT sum({alias}), count(*), min({alias}), max({alias}) FROM {rows.sql} "
            f"WHERE {usable} AND line <> {line} GROUP BY line < {line}"
        )
        for summed, count, low, high in sides.fetchall():
            enough = count >= (20 if low == high else 3 if last else _MANY)
            if (
                enough
                and most > _TOWERING * max(-low, high)
                and _equal(most, abs(summed), count > 100)
            ):
                yield f"line = {line:.0f}", alias
        if values > 100:  # or a few large values are each the sum of a part
            large = f"abs({alias}) > {most / 4}"
            (few,) = rows.one(f"SELECT sum({alias}) FROM {rows.sql} WHERE {usable} AND {large}")
            if _equal(few, total - few, rounded=False):
                yield large, alias


def _adds_up(odd: Any, rest: Any, by_id: bool) -> bool:
    (claimed, totals), (total, values) = odd[:, :2].sum(axis=0), rest[:, :2].sum(axis=0)
    if not totals or values < (2 if by_id else _MANY):
        return False
    if not by_id and odd[:, 2].max() <= _TOWERING * rest[:, 2].max():
        return False
    # The rows that stray cells leave out spoil a sum, so a far larger value need only come near.
    if by_id and odd[:, 2].max() > 5 * rest[:, 2].max() and abs(claimed - total) < abs(total) / 20:
        return True
    rounded = totals <= len(_LEVELS) and values > 20
    return any(
        1.5 * totals <= levels * values and _equal(claimed, levels * total, rounded)
        for levels in _LEVELS[: int(totals)]
    )


def _equal(claimed: float, total: float, rounded: bool) -> bool:
    """Cells may be `rounded` as they were shown, where a near miss cannot be chance."""
    return bool(total) and abs(claimed - total) <= abs(total) * (1e-3 if rounded else 1e-7)


def _footers(shapes: Shapes, identified: bool) -> Iterator[str]:
    """SQL for a few odd rows that follow all the others, where there is a second sign."""
    _, counts, firsts, lasts = shapes.extent.T
    order = np.argsort(firsts)
    # For each shape, the last line of those that start earlier.
    before = np.maximum.accumulate(lasts[order])[:-1]
    apart = (before < firsts[order][1:]) & (lasts.max() - firsts[order][1:] < _LONGEST_FOOTER)
    for cut in np.flatnonzero(apart) + 1:
        body, end = order[:cut], order[cut:]
        start, (forms, *cells) = firsts[end].min(), shapes.traits.values()
        if counts[body].sum() < max(2, counts[end].sum()):
            continue
        spanned = before[cut - 1] - firsts.min() + 1  # some programs leave a line after each row
        gap = start > before[cut - 1] + 1 and counts[body].sum() > 0.75 * spanned
        odd_cells = np.array([(each[end] != Cell.USUAL) & ~each[body].any() for each in cells])
        odd = odd_cells.size and odd_cells.any(axis=0).all()
        empty = odd and all((each[end] == Cell.MISSING).all() for each in cells)
        usual, form = forms[body].max(), forms[end].min()
        if not identified or usual >= Form.WORD:
            found = gap and odd and (form >= Form.WORD or not identified)
        elif form < Form.WORD:
            found = form > usual and gap and empty
        elif usual == Form.DIGITS:
            found = gap or odd or _is_mean(shapes, body, end) or (not cells and spanned >= _MANY)
        else:  # a code may happen to have no digit
            found = gap or empty or (odd and form >= Form.SPACED)
        if found:
            yield f"line >= {start}"


def _is_mean(shapes: Shapes, body: Any, end: Any) -> bool:
    """Whether the last rows' largest value in some column is the others' mean, to a tenth."""
    count = shapes.extent[body, 1].sum()
    return count >= _MANY and any(
        each[body, 0].sum() / count != each[body, 2].max()
        and abs(each[end, 2].max() - each[body, 0].sum() / count)
        <= min(0.05, each[end, 2].max() / 200)
        for each in shapes.amounts.values()
    )


def _labelled_ids(rows: Rows) -> Iterator[tuple[str, str]]:
    """Many ids that are another id with the same words before or after it, as in `1001 Total`."""
    for pattern, id in (
        (r"(\S+) (.+)", 1),
        (r"(.+) (\S+)", 1),
        (r"(\S+) (.+)", 2),
        (r"(.+) (\S+)", 2),
    ):
        other, words = (f"regexp_extract(person, '^{pattern}$', {at})" for at in (id, 3 - id))
        ids = f"SELECT DISTINCT person FROM {rows.sql} WHERE person NOT NULL"
        found = rows.db.sql(
            f"WITH ids AS MATERIALIZED ({ids}) SELECT {words} AS words FROM ids "
            f"WHERE {other} IN (FROM ids) GROUP BY words "
            "HAVING count(*) >= greatest(2, (SELECT count(*) FROM ids) / 4) ORDER BY words LIMIT 1"
        )
        for (label,) in found.fetchall():
            yield f"{words} = {literal(label)}", "may be a subtotal: its id is another with a label"
