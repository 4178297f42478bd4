"""From a measure's noisy layers to what its limit took off each group. All is post-processing.

Noise in a layer counts as many times as the layer's multiple, so the layers cannot just be added
up. Going up from the first, each is put back as far as it shows people (`layer_fit`). What the
noise may still hide widens the interval (`unseen`).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from reticent._tables.estimate import unseen
from reticent._tables.estimate.layer_fit import Shape, estimated, pooled, smoothed
from reticent._tables.plan.error_model import ErrorModel
from reticent._tables.plan.frozen import Plan
from reticent._tables.plan.measures import Total
from reticent.personal._planner import Floats

# Chances that noise passes for people in a layer, times its multiple.
_OUTLIERS = 0.07  # where people are expected, that one of its groups stands out
_SEARCH = 0.15  # until anyone is found
_SURPRISE = 0.05  # where nobody is expected, and times the multiple once more
_OPEN = 1e-6  # that noise in the last layer opens an interval, whatever the multiple

_SOMEONE = 2.1  # deviations by which the first layer shows people


@dataclass(frozen=True)
class Restored:
    """One measure's totals in each group, counted in rows."""

    scaled: dict[Total, Floats]
    """With everyone scaled to the limit."""
    whole: dict[Total, Floats]
    """With what that took off put back."""
    error_model: ErrorModel
    """The error of `whole`."""
    clipped: bool = False
    """Whether people were found above the limit."""


def restored(plan: Plan, at: int, noisy: dict[Total, Floats], model: ErrorModel) -> Restored:
    """`noisy` has a row for each layer of each total, and `model` is the error of any one."""
    multiples, measure = plan.multiples(at), plan.measures[at]
    first = {name: each[0] for name, each in noisy.items()}
    if len(multiples) == 1:
        return Restored(first, first, model)
    unit, noise, signed = model.deviation, plan.noise, measure.signed
    layers = np.stack(list(noisy.values()), axis=1) / unit
    read, person = [layers[0]], plan.rows_each(at) / unit
    scaled, whole, found = layers[0].copy(), layers[0].copy(), smoothed(layers[0])
    variance, hidden, heavier = np.ones_like(scaled), np.zeros_like(scaled), np.zeros_like(scaled)
    # A chosen limit leaves people above it on purpose. A quantile's interval has room for a few.
    near, clipped = plan.limits is None and not measure.candidates, False
    evenly = noise.power == 1  # Gaussian noise did better without
    # If its first layer shows nobody, they may all be far above it.
    searching = near and not signed and scaled.sum() < _SOMEONE * math.sqrt(scaled.size)
    shape, beyond = Shape.like(found, signed, evenly=evenly), None
    for index, multiple in enumerate(multiples[1:], 1):
        seen = layers[index]
        if plan.too_few and not signed:  # the limit is low, so the layers below may all be empty
            shape = Shape.like(pooled(layers, index), signed, evenly=evenly)
        chance = _SEARCH if searching and not clipped else _SURPRISE / multiple
        chance = (_OUTLIERS if near else chance) / multiple
        layer = estimated(seen, shape, noise, person, chance, near, signed)
        clipped |= layer is not None
        if layer and multiple == multiples[-1] < plan.overshoot(at):
            beyond = estimated(seen, shape, noise, person, _OPEN, False, signed)
        if layer or near:
            read.append(seen)
            lacking = unseen.in_layer(seen, layer, shape, noise.power, found=clipped, signed=signed)
            hidden += (multiple * lacking) ** 2
        elif index == 1 and not measure.candidates:
            hidden += unseen.over_declared_limit(whole, seen, shape, multiple, signed=signed) ** 2
        if near := layer is not None:
            scaled += layer.amounts
            whole += multiple * layer.amounts
            found += multiple * layer.amounts
            variance += multiple**2 * layer.variance
            heavier += (multiple**2 - multiple) * np.abs(layer.amounts)
            shape = Shape.like(layer.amounts, signed, evenly=evenly and not layer.uneven)
    hidden = np.sqrt(hidden)
    if plan.choices and not measure.candidates:
        choice = plan.choices[at]
        if not signed:  # amounts that cancel do not tell how many people a group has
            hidden = unseen.by_people(hidden, choice, person, found, read)
        hidden *= choice.caution
    # Factors are rounded down to 30 bits, and a multiple magnifies that.
    errors = unit * np.stack([np.sqrt(variance), hidden + heavier * 2.0**-27], axis=1)
    deviation, most_hidden = errors.max(axis=0)
    if beyond:
        most_hidden = np.where(beyond.occupied, np.inf, most_hidden)
    if plan.too_few:
        most_hidden = np.full_like(most_hidden, np.inf)
    # People who count several times over make a sample, or unequal weights, that much lumpier.
    lumps = 1 + heavier.sum(axis=0) / np.maximum(np.abs(whole).sum(axis=0), person)
    model = replace(
        model,
        deviation=deviation,
        weighting=model.weighting * lumps,
        rows_each=model.rows_each * lumps,
        unseen=most_hidden,
        by_total=dict(zip(noisy, errors, strict=True)),
    )
    scaled, whole = (dict(zip(noisy, unit * each, strict=True)) for each in (scaled, whole))
    return Restored(scaled, whole, model, clipped)
