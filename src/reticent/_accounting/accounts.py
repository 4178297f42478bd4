"""What a tier has spent, and what it can still pay."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from reticent._accounting.amounts import as_json
from reticent._accounting.concentrated import concentrated_epsilon
from reticent._accounting.costs import FREE, Cost, lowest, room_in
from reticent._accounting.movers import Movers


@dataclass(frozen=True)
class Account:
    """One tier's lifetime limit, and what people who were always in it have lost so far.

    A `concentrated` account adds up (rho, delta), which holds for costs chosen adaptively too
    (Whitehouse et al., 2023).
    """

    limit: Cost
    spent: Cost = FREE
    concentrated: bool = False
    individual: bool = False
    """If so, private balances enforce the limit, and `spent` is the sum of all releases."""
    movers: Movers | None = None
    """Shared by a ledger's tiers. It can leave this one less than its limit less its spending."""

    @property
    def room(self) -> Cost:
        """The limit, in the terms that this account adds up."""
        return room_in(self.limit, self.concentrated)

    @property
    def unspent(self) -> Cost:
        """What would be left if nobody changed tier."""
        return self.limit if self.limit.infinite else self.room.less(self.spent)

    @property
    def remaining(self) -> Cost:
        if self.movers is None or self.limit.infinite:
            return self.unspent
        return lowest([self.unspent, self.movers.caps[self.limit.epsilon]])

    def counted(self, cost: Cost) -> Cost:
        """The cost in this account's terms. Epsilon-DP is epsilon^2/2-zCDP (Bun, Steinke, 2016)."""
        if not self.concentrated:
            return cost
        return Cost(Fraction(0), cost.delta, cost.rho + Fraction(cost.epsilon) ** 2 / 2)

    def can_pay(self, cost: Cost) -> bool:
        if self.limit.infinite or cost == FREE:
            return True
        # An amendment can set a limit below what is already spent.
        return self.holds(self.spent) and self.counted(cost).within(self.remaining)

    def holds(self, spent: Cost) -> bool:
        """Whether this much spending in all is within the limit."""
        return self.limit.infinite or spent.within(self.room)

    def after(self, cost: Cost) -> "Account":
        """For an account by itself. A ledger's accounts change together, by `after_paying`."""
        return replace(self, spent=self.spent + self.counted(cost))

    def describe(self, cost: Cost) -> dict[str, int | float | str]:
        """A charge as JSON. What a zCDP account adds up is `rho` and `rho_delta`.

        `epsilon` and `delta` are then what the charge amounts to by itself.
        """
        if not self.concentrated:
            return cost.to_json()
        return self._alone(cost).to_json() | _counted_json(self.counted(cost))

    def to_json(self) -> dict[str, dict[str, int | float | str]]:
        if not self.concentrated:
            return {part: getattr(self, part).to_json() for part in ("limit", "spent", "remaining")}
        remaining = self.remaining
        used = self.spent if remaining == self.unspent else self.room.less(remaining)
        left = Account(self.limit, self._alone(used)).remaining
        return {
            "limit": self.limit.to_json() | _counted_json(self.room),
            "spent": self.describe(self.spent),
            "remaining": left.to_json() | _counted_json(remaining),
        }

    def _alone(self, cost: Cost) -> Cost:
        half = self.limit.delta / 2 if cost.rho else Fraction(0)
        return Cost(cost.epsilon + concentrated_epsilon(cost.rho, half), cost.delta + half)


def _counted_json(cost: Cost) -> dict[str, int | float | str]:
    return {"rho": "inf" if cost.infinite else as_json(cost.rho), "rho_delta": as_json(cost.delta)}


def after_paying(accounts: Mapping[str, Account], paid: Mapping[str, Cost]) -> dict[str, Account]:
    """A ledger's accounts once one release is charged to them."""
    movers = next(iter(accounts.values())).movers
    if movers is not None:
        movers = movers.after(
            (accounts[name].limit.epsilon, accounts[name].counted(cost))
            for name, cost in paid.items()
        )
    return {
        name: replace(account.after(paid.get(name, FREE)), movers=movers)
        for name, account in accounts.items()
    }
