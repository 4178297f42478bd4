"""The rounds of Newton's method, and each one's share of the budget, from public sizes alone."""

import math
from dataclasses import dataclass
from enum import Enum

from reticent.peers._histograms import BUCKETS
from reticent.peers._losses import LINEAR, LOGISTIC, POISSON, Loss
from reticent.peers._scales import TIE_BUCKETS
from reticent.peers._sums import Block

_MOST_WARM_UP, _MOST_FINAL = 12, 3
_WHOLE = 10**6


class Stage(Enum):
    SCALES = "the size of each column of bare arrays"
    LOGS = "least squares on the logarithms of counts, for somewhere to start"
    WARM_UP = "a step, and a better basis"
    BOUNDS = "histograms alone"
    FINAL = "a step in the last basis, under the last bounds"


@dataclass(frozen=True)
class Round:
    stage: Stage
    blocks: dict[str, Block]

    @property
    def steps(self) -> bool:
        return "gradient" in self.blocks


def _stages(loss: Loss, terms: int, signal: float, bare: bool, most: int | None) -> list[Stage]:
    # With more signal, more steps are both affordable and needed to get down to the noise.
    warm_up = 3 + min(max(int(math.log(signal / terms**1.5 / 12, 3)), 0), 5)
    warm_up += bare and signal > 30 * terms**1.5  # their columns may be far from centred
    counts = loss is POISSON
    stages = [Stage.SCALES] * bare + [Stage.LOGS, Stage.LOGS, Stage.BOUNDS] * counts
    ending = [Stage.BOUNDS] + [Stage.FINAL] * _MOST_FINAL
    if most is not None:
        warm_up = min(max(most - len(stages) - len(ending), 0), _MOST_WARM_UP)
    stages += [Stage.WARM_UP] * warm_up + ending
    for spare in Stage.BOUNDS, Stage.LOGS, Stage.SCALES, Stage.FINAL:
        while most is not None and len(stages) > most and spare in stages:
            stages.remove(spare)
    return stages


def schedule(loss: Loss, terms: int, signal: float, bare: bool, most: int | None) -> list[Round]:
    """`signal` is the number of people over the noise that the whole budget would buy."""
    stages = _stages(loss, terms, signal, bare, most)
    # Each early gradient gets more than the last, which had further to go.
    early = {at: 1.4**at for at, stage in enumerate(stages) if stage in (Stage.WARM_UP, Stage.LOGS)}
    names = ["curvatures", "gradients"]
    names += ["residuals"] * (loss is not LOGISTIC) + ["lengths"] * (loss is not LINEAR)

    def block(width: int, share: float, squared: bool = False) -> Block:
        return Block(width, max(round(share * _WHOLE), 1), squared)

    def histogram(width: int, least: float, most: float, columns: int = 1) -> Block:
        """With a share that lets a bucket of a fifth of the people stand out, within limits."""
        return block(width * columns, min(max(columns * (25 / signal) ** 2, least), most))

    def blocks(stage: Stage, at: int) -> dict[str, Block]:
        if stage is Stage.SCALES:
            return {
                "magnitudes": histogram(BUCKETS, 0.015, 0.08, terms + 1),
                "ties": histogram(TIE_BUCKETS, 0.005, 0.02, terms),
            }
        if stage is Stage.BOUNDS:
            last = {name: histogram(BUCKETS, 0.008, 0.015) for name in names}
            return last | ({"residuals": block(BUCKETS, 0.04)} if "residuals" in last else {})
        if stage is Stage.FINAL:
            finals_left = len(stages) - at
            hessian, gradient = {1: (0.04, 0.26), 2: (0.04, 0.18), 3: (0.04, 0.1)}[finals_left]
            step = {"gradient": block(terms, gradient), "hessian": block(terms**2, hessian)}
            return step | ({"variance": block(terms**2, 0.05, True)} if finals_left == 1 else {})
        step = {
            "gradient": block(terms, 0.1 * early[at] / sum(early.values())),
            "hessian": block(terms**2, 0.13 / len(early)),
        }
        return step | {name: histogram(BUCKETS, 0.001, 0.008) for name in names}

    return [Round(stage, blocks(stage, at)) for at, stage in enumerate(stages)]
