"""Which tier a cell names. Tables and training must agree, as they charge the same accounts."""

from collections.abc import Mapping, Sequence
from functools import partial

from reticent._accounting import Cost, as_code, is_rung
from reticent._sources import Reader, Tiers, cells
from reticent._sources.primitives import Primitives, bisection
from reticent._sources.spellings import decimal_comma

LEFT_OUT = -1
"""The rank of a row with no valid tier. It is below every tier, so it leaves its person out."""


def rank_reader(limits: Mapping[str, Cost], missing: Sequence[float]) -> Reader:
    """Reads a cell as a tier's rank: by name, or else the highest tier at or below its number."""
    return Tiers(partial(_rank, limits, missing))


def _rank(
    limits: Mapping[str, Cost], missing: Sequence[float], cell: str, stored: str, sql: Primitives
) -> str:
    cuts = [sql.literal(float(limit.epsilon)) for limit in limits.values()]
    ranks = [str(rank) for rank in range(LEFT_OUT, len(cuts))]
    codes = {at: code for at, name in enumerate(limits) if (code := as_code(name)) is not None}
    # Where tiers are named like 1, 2 and 3, a number is a code. Reading an unknown one as an
    # epsilon could put its person in a higher tier.
    coded = len(codes) > sum(is_rung(name, limit) for name, limit in limits.items())
    by_code = " ".join(f"WHEN {sql.literal(code)} THEN {at}" for at, code in codes.items())
    # `missing` only takes a person out of the tier that their rows name, or lets them back into
    # it. No setting may move them to another, which has not paid what they have lost.
    unknown = " ".join(f"WHEN {sql.literal(code)} THEN {LEFT_OUT}" for code in missing)
    names = {at: sql.literal(name) for at, name in enumerate(limits) if at not in codes}
    exactly = " ".join(f"WHEN {name} THEN {at}" for at, name in names.items())
    likenesses = [cells.folded(name, sql) for name in names.values()]

    def by_number(number: str) -> str:
        if coded:
            return f"CASE {number} {unknown} {by_code} ELSE {LEFT_OUT} END"
        rank = bisection(number, cuts, ranks)
        return f"CASE {number} {unknown} ELSE {rank} END" if unknown else rank

    written, number = cells.text(cell, stored, sql), cells.numeral(cell, stored, sql)
    # Text is first tried as it is: tidying every cell would cost more than all the rest.
    tries = [f"CASE {cell} {exactly} END"] if names and stored == "varchar" else []
    if names:
        tries.append(sql.chosen(likenesses, list(names), cells.folded(written, sql)))
    if stored in cells.TEXTS:  # engines would read 0_5 as 5
        tries.append(f"CASE WHEN contains({written}, '_') THEN {LEFT_OUT} END")
    if stored == "varchar":
        comma = sql.named(decimal_comma(cell, sql), by_number)
        tries.append(f"CASE WHEN contains({cell}, ',') THEN {comma} END")
    tries.append(sql.shared(number, by_number))
    return f"CAST(COALESCE({', '.join(tries)}) AS SMALLINT)"
