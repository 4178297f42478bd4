"""What people who change tier can have lost.

In one release a person is in one tier. So someone whose largest budget ever is B loses at most the
largest charge of the tiers whose budget is then at most B. If those maxima add up to at most B, for
every B, nobody loses more than their largest budget, however they move. Someone who always moves to
the tier that pays most loses just that sum, so no weaker rule would do.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

from reticent._accounting.amounts import Amount
from reticent._accounting.costs import FREE, Cost, highest, lowest, room_in


@dataclass(frozen=True)
class Movers:
    lost: Mapping[Fraction, Cost] = field(default_factory=dict)
    """That sum for each finite epsilon that a tier has or had, from the lowest up."""
    delta: Fraction = Fraction(0)
    """The lifetime delta now, which everyone who can still be charged has."""
    concentrated: bool = False

    def under(self, limits: Iterable[Cost], concentrated: bool) -> "Movers":
        """With these budgets in force. A new one covers the same past as the next one below."""
        finite = [limit for limit in limits if not limit.infinite]
        lost, below = {}, FREE
        for epsilon in sorted({*self.lost, *(Fraction(limit.epsilon) for limit in finite)}):
            lost[epsilon] = below = self.lost.get(epsilon, below)
        return Movers(
            lost, min((limit.delta for limit in finite), default=Fraction(0)), concentrated
        )

    def after(self, charges: Iterable[tuple[Amount, Cost]]) -> "Movers":
        """`charges` has each paying tier's lifetime epsilon, and its charge as it is counted."""
        by_budget: dict[Amount, list[Cost]] = {}
        for epsilon, cost in charges:
            by_budget.setdefault(epsilon, []).append(cost)
        lost, most = {}, FREE
        for epsilon, before in self.lost.items():
            most = highest([most, *by_budget.get(epsilon, ())])
            lost[epsilon] = before + most
        return replace(self, lost=lost)

    def room(self, epsilon: Fraction) -> Cost:
        return room_in(Cost(epsilon, self.delta), self.concentrated)

    def left(self, epsilon: Fraction) -> Cost:
        """What someone whose largest budget has this epsilon can still lose."""
        return self.room(epsilon).less(self.lost[epsilon])

    @cached_property
    def caps(self) -> dict[Amount, Cost]:
        """The most that a tier can pay, by its epsilon: the least left from there up."""
        caps: dict[Amount, Cost] = {}
        above: list[Cost] = []
        for epsilon in reversed(list(self.lost)):
            caps[epsilon] = lowest([self.left(epsilon), *above])
            above = [caps[epsilon]]
        return caps
