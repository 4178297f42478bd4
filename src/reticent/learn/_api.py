"""The public functions. PyTorch is loaded only when one of them trains."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from reticent._accounting import EVERYONE, Cost, parse_positive, round_up
from reticent._errors import QueryError
from reticent._extras import require
from reticent.learn._accountant import LEAST_NOISE, delta_for, epsilon_for
from reticent.learn._accounts import open_ledger, payable
from reticent.learn._plan import Plan, calibrate, offers, schedule
from reticent.learn._request import Options, Settings, given, read_request

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from reticent.learn._run import Run


def fit(
    model: "nn.Module",
    optimizer: "Optimizer",
    loss_fn: Callable[..., "Tensor"] | None,
    dataset: Any,
    *,
    progress: bool = True,
    **options: Unpack[Options],
) -> Plan:
    """Train `model` in place by DP-SGD, and return the plan that it followed.

    Examples are tuples or dicts, of any length. `loss_fn` is None if the model returns its loss.

    Give `epsilon`, `delta`, a rough public `size`, `epochs`, `batch_size` and `clip`. The weights
    after every step are together (epsilon, delta)-DP against adding or removing one example, or one
    person's examples given `person`. For personal budgets, `epsilon` holds one an example and
    `tiers` maps each budget to a rough public count. The noise is floating-point, from a secure
    stream. No account is kept unless `ledger` and `budget`, or a `policy`, are given.
    """
    with start(model, optimizer, loss_fn, dataset, progress=progress, **options) as run:
        while run.remaining:
            run.step()
    return run.plan


def start(
    model: "nn.Module",
    optimizer: "Optimizer",
    loss_fn: Callable[..., "Tensor"] | None,
    dataset: Any,
    *,
    progress: bool = False,
    **options: Unpack[Options],
) -> "Run":
    """Pay for the run that `fit` would make, and return it to be driven with `step()`.

    No account is kept unless `ledger` and `budget`, or a `policy`, are given.
    """
    for library in "torch", "dp_accounting", "cryptography":
        require(library)
    from reticent.learn._run import Run

    return Run(model, optimizer, loss_fn, dataset, given(options, Options), progress)


def plan(*, noise_multiplier: float | None = None, **options: Unpack[Settings]) -> Plan:
    """The plan that `fit` would follow. It needs no data, and charges nothing.

    With `noise_multiplier`, give one of `epsilon` and `delta`: `spent` then has the other.
    """
    require("dp_accounting")
    settings = {"clip": 1} | given(options, Settings)
    if noise_multiplier is not None:
        return _priced(float(parse_positive(noise_multiplier, "noise_multiplier")), settings)
    request = read_request(settings)
    begun = request.policy is not None and Path(request.policy.ledger).exists()
    return calibrate(request, payable(request, open_ledger(request, {}) if begun else None))


def _priced(noise: float, settings: Mapping[str, Any]) -> Plan:
    if ("epsilon" in settings) == ("delta" in settings) or settings.keys() & {"tiers", "policy"}:
        raise QueryError(
            "With noise_multiplier, give either epsilon or delta, and no tiers or policy: the "
            "plan finds the rest."
        )
    if noise < LEAST_NOISE:
        raise QueryError(f"A noise_multiplier below {LEAST_NOISE} protects nobody. Raise it.")
    request = read_request({"epsilon": 1, "delta": 0, **settings})  # the stand-in is replaced below
    rate, steps = schedule(request, offers(request))
    cost = request.tiers[EVERYONE].offer
    if "delta" in settings:
        cost = replace(cost, epsilon=epsilon_for(noise, rate, steps, cost.delta))
    else:
        delta = delta_for(noise, rate, steps, Fraction(cost.epsilon))
        cost = Cost(cost.epsilon, round_up(Fraction(delta), 6))
    return Plan(request, {EVERYONE: cost}, {EVERYONE: noise}, rate, steps)
