"""What each tier is charged for the plans of one release."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from reticent._accounting import FREE, Cost, amplified
from reticent._tables.plan.frozen import FULL_WEIGHT, Plan
from reticent._tables.plan.steps import share_of_steps


def charged(plans: Sequence[Plan], offers: Mapping[str, Cost]) -> list[Plan]:
    """The plans of one release, with its charge worked out from their integer weights.

    Guarantees that each tier's charge covers what its people can lose, if every step keeps to its
    share and the engine keeps to the bounds and weights, and that no charge exceeds its offer.
    """
    noise, paid = plans[0].noise, dict.fromkeys(plans[0].weights, FREE)
    for name, offer in offers.items():
        counting = [plan for plan in plans if plan.weights[name]]
        loss, delta = Fraction(0), Fraction(0)
        for plan in counting:
            level = plan.level * plan.weights[name] / FULL_WEIGHT
            loss += share_of_steps(plan) * level**noise.power
            delta += plan.key_delta
        cost = noise.charge(loss, offer) + Cost(Fraction(0), delta)
        paid[name] = amplified(cost, plans[0].sample)
    return [replace(plan, paid=paid) for plan in plans]
