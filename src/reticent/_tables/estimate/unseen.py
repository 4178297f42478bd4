"""How many rows the noise on a measure's layers may hide. All is post-processing.

Amounts are as in `layer_fit`, and the constants were tuned with those.
"""

import math

import numpy as np

from reticent._tables.estimate.layer_fit import Layer, Shape
from reticent._tables.plan.frozen import LimitChoice
from reticent.personal._planner import Floats

# By the noise's norm. Noise that happens to be negative hides the most, so each has this floor.
_IF_NONE_FOUND, _IF_SOME_FOUND = {1: 0.85, 2: 1.2}, {1: 0.36, 2: 0.53}
_IF_SIGNED = 1.2  # amounts of both signs can cancel in a layer
_OF_GAP, _OF_LARGE = {1: 2.1, 2: 2.6}, 6.3

# See `over_declared_limit`. Noise alone passes either hint about a quarter of the time.
_MUCH, _RULED_OUT, _OF_KEPT, _UNNOTICED = 0.1, 2, 1.5, 4.5
_HINT, _HINT_IF_SIGNED, _PAST_HINT = 0.5, 1.1, 1.5
_HEAVIEST, _HEAVY, _NOISE_OFF = 6.5, 4.2, 0.35  # see `by_people`


def in_layer(
    seen: Floats, layer: Layer | None, shape: Shape, power: int, *, found: bool, signed: bool
) -> Floats:
    """Beyond the layer's estimate: more for a group whose own figure is high, or that is large.

    `found` says whether people were found in this layer or a lower one.
    """
    gaps, trust = (seen - layer.amounts, layer.trust) if layer else (seen, 0)
    more = _OF_GAP[power] * (np.abs(gaps) if signed else gaps) + _OF_LARGE * shape.large
    least = _IF_SIGNED if signed else (_IF_SOME_FOUND if found else _IF_NONE_FOUND)[power]
    return np.asarray((1 - trust) * np.maximum(more, least))


def over_declared_limit(
    first: Floats, second: Floats, shape: Shape, multiple: int, *, signed: bool
) -> Floats:
    """Rows in a second layer where nobody was found.

    None, unless it may be much beside the first or its own figure hints at people. So most large
    totals keep the interval of their noise, if the limit cuts off nothing.
    """
    sizes = np.vecdot([first, second], shape.shares)
    kept, over = np.abs(sizes) if signed else sizes
    deviation = math.sqrt(over.size)
    if over.sum() + _RULED_OUT * deviation > _MUCH * kept.sum():
        most = np.maximum(over, 0) + np.clip(_OF_KEPT * kept, 0, _UNNOTICED)
    elif over.sum() > (_HINT_IF_SIGNED if signed else _HINT) * deviation:
        most = np.maximum(over, 0) + _PAST_HINT
    else:
        return np.zeros_like(first)
    # The interval for the noise has room for one deviation.
    return np.asarray(np.sqrt(np.maximum((multiple * most[:, None] * shape.shares) ** 2 - 1, 0)))


def by_people(
    hidden: Floats, choice: LimitChoice, person: float, found: Floats, read: list[Floats]
) -> Floats:
    """Held to what a group's people could have, where the limit was lowered for the noise.

    The layers then say little of any one group, but the choice showed a size that most people are
    within. One person may have several times that, and a group of few cannot hide much more.
    `read` has the layers where people were likely, in which each of them has at most `person`.
    """
    if choice.lowered <= 1:
        return hidden
    sizes = np.maximum(found.sum(axis=0), 0)
    expected = choice.people * sizes / (sizes.sum() or 1)
    own = (np.sum(read, axis=(0, 1)) - _NOISE_OFF * math.sqrt(len(read) * len(found))) / person
    people = np.maximum(np.maximum(expected, own), 1)
    usual, noisy = person * choice.lowered, 1 - 1 / choice.lowered
    least, most = _HEAVIEST * usual * noisy**2, _HEAVY * usual * people / noisy
    return np.asarray(np.minimum(np.maximum(hidden, least), most))
