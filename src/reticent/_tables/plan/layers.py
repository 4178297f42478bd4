"""The layers among which a person over the limit is split, so that totals show what they lost.

A person with s times the limit is scaled by 1 / s, and lies between two multiples: a <= s < b.
Of what is left, (b - s) / (b - a) goes to the layer of a, and the rest to the layer of b. So the
layers add up to the scaled totals, and times their multiples to the true ones. Whoever is within
the limit is in the first layer alone, and whoever is past the last multiple in the last alone.

Guarantees, whatever the multiples: each amount is split into two of its own sign, by the person's
own norm. That raises neither an L1 nor an L2 norm, so every layer can have the noise that the one
total would have had, at no further cost.
"""

import math

# By the most groups that they serve. A low second multiple magnifies the noise least, but with
# many groups each layer must gather more people to show, and each takes a draw for every group.
_LADDERS = {
    100: (1, 2, 6, 20, 60, 300, 1000),
    100_000: (1, 3, 10, 30, 100, 300, 1000),
    math.inf: (1, 4, 25, 400),
}


def multiples(groups: int, most: float) -> tuple[int, ...]:
    """Of the limit, for each layer. Nobody can have over `most` times the limit."""
    ladder = next(each for served, each in _LADDERS.items() if groups <= served)
    below = tuple(each for each in ladder if each < most)
    return below if below == ladder else (*below, math.ceil(most))
