"""What a ledger counts, and how its accounts carry over when that is amended."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from reticent._accounting import FREE, Account, Amount, Cost, as_code, highest, is_rung, ranked
from reticent._errors import PolicyError


@dataclass(frozen=True)
class Terms:
    """The budget and the privacy unit that a ledger was opened with."""

    unit: str
    """What is protected, and against what change. Costs in different units do not add up.

    "person" and "row" are against adding or removing one. The text is stored, so never reword one.
    """
    limits: Mapping[str, Cost]
    person: str | None = None
    """The column that identifies a person."""
    column: str | None = None
    """The column that gives each person's tier."""
    accounting: str = "tiers"
    composition: str = "basic"
    """How costs add up: "basic" for (epsilon, delta), or "zcdp" for (rho, delta)."""

    def account(self, name: str, spent: Cost = FREE) -> Account:
        return Account(self.limits[name], spent, self.concentrated, self.individual)

    @property
    def concentrated(self) -> bool:
        return self.composition == "zcdp"

    @property
    def individual(self) -> bool:
        """If so, balances enforce the limits, and the accounts only record what was asked."""
        return self.accounting == "individual"

    def fixed_differences(self, new: "Terms") -> list[str]:
        """The changes that no amendment can make once anything is spent."""
        return _differences(
            ("the privacy unit", self._unit_text(), new._unit_text()),
            ("the accounting", self.accounting, new.accounting),
            ("the composition", self.composition, new.composition),
        )

    def differences(self, new: "Terms") -> list[str]:
        return self.fixed_differences(new) + _differences(
            ("the tier column", self.column, new.column),
            *(
                (f"the budget of {name!r}", self.limits.get(name), new.limits.get(name))
                for name in {**self.limits, **new.limits}
            ),
        )

    def _unit_text(self) -> str:
        return self.unit if self.person is None else f"{self.unit} by {self.person!r}"


def _differences(*changes: tuple[str, object, object]) -> list[str]:
    return [
        f"{what} was {old or 'not set'} and is now {new or 'not set'}"
        for what, old, new in changes
        if old != new
    ]


def carried(
    ledger: Path | None, old: Terms, accounts: Mapping[str, Account], new: Terms
) -> dict[str, Account]:
    """`carry_over`, or a refusal where the spending could not be added to."""
    fixed = old.fixed_differences(new)
    if fixed and any(account.spent != FREE for account in accounts.values()):
        raise PolicyError(
            f"The ledger {ledger} counts something else: {'; '.join(fixed)}. That cannot change "
            "once budget is spent, as the costs would not add up. Undo the change."
        )
    return carry_over(old, accounts, new)


def carry_over(old: Terms, accounts: Mapping[str, Account], new: Terms) -> dict[str, Account]:
    """Open each new account at the largest spend of any old one that its people could come from."""
    return {
        name: new.account(name, highest(accounts[source].spent for source in sources))
        for name, sources in _origins(old, new).items()
    }


def _names(terms: Terms) -> set[str]:
    return {name for name, limit in terms.limits.items() if not is_rung(name, limit)}


def _rank(number: Amount, cuts: list[Amount]) -> int:
    # A number below every tier counts as the lowest, so that people who are left out by one
    # amendment and let back in by a later one still bring their spending.
    return max(bisect_right(cuts, number) - 1, 0)


def _origins(old: Terms, new: Terms) -> dict[str, set[str]]:
    """For each new tier, the old tiers that its people could have been in, without seeing a row."""
    before, after = ranked(old.limits), ranked(new.limits)
    if old.column != new.column:
        return {name: set(before) for name in after}

    # Each move is (old rank, new rank) for one value that a cell of the tier column could hold.
    moves = set()
    old_cuts = [old.limits[name].epsilon for name in before]
    new_cuts = [new.limits[name].epsilon for name in after]
    for number in {*old_cuts, *new_cuts}:
        moves.add((_rank(number, old_cuts), _rank(number, new_cuts)))
    old_codes, new_codes = (
        {as_code(n): at for at, n in enumerate(each)} for each in (before, after)
    )
    for code in old_codes | new_codes:
        if code is not None:  # the same cell may be a tier's name, and then an epsilon
            source = old_codes.get(code, _rank(code, old_cuts))
            moves.add((source, new_codes.get(code, _rank(code, new_cuts))))
    old_names, new_names = _names(old), _names(new)
    added = [rank for rank, name in enumerate(after) if name in new_names - old_names]
    moves |= {(source, rank) for rank in added for source in range(len(before))}
    for source, name in enumerate(before):
        if name not in old_names:
            continue
        if name in new_names:
            moves.add((source, after.index(name)))
        elif all(new_cuts[rank] != old_cuts[source] for rank in added):
            # Dropped and not just renamed: its people may be merged into any tier.
            moves |= {(source, rank) for rank in range(len(after))}

    # A person's tier is the lowest over their rows, so one row can set the old tier and
    # another the new one.
    origins = {}
    highest_from = [max(b for a, b in moves if a == source) for source in range(len(before))]
    for rank, name in enumerate(after):
        highest_source = max(a for a, b in moves if b == rank)
        origins[name] = {before[a] for a in range(highest_source + 1) if highest_from[a] >= rank}
    return origins
