"""Running real code on two neighbours with the same randomness and the same noisy outputs.

Whatever then differs, other than the inputs to the noise, came from the data without noise. How far
those inputs moved gives the neighbour's exact loss, which is worked out here and not by
`_accounting`, so that a mistake there cannot vouch for itself.

A tape replaces functions in other modules while it runs. Nothing else may run in the process then.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np

from reticent._accounting import Cost
from reticent._audit.findings import Finding
from reticent._noise import Integers, random_bytes
from reticent._noise.entropy import injected

Tap = tuple[ModuleType, str, Callable[..., Any]]
"""A function in a module, and its stand-in, which is given the tape and the real function first."""

_ROUNDING_VARIANCE = 9  # what a discrete Gaussian gives up, against a continuous one
_SOLVER_ERROR = 1e-9


class Diverged(Exception):
    """The two runs differ in something that no noise covers. The text says what."""


@dataclass(frozen=True)
class Draw:
    kind: str
    scale: Fraction
    count: int = field(compare=False)
    sampler: Callable[[Fraction, int], Integers] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Step:
    """One use of randomness on data."""

    public: tuple[Any, ...]
    """Its parameters, which must not depend on the data."""
    exact: Any
    output: Any


@dataclass
class Loss:
    """What one neighbour loses over all the steps."""

    laplace: Fraction = Fraction(0)
    mu_squared: Fraction = Fraction(0)
    choices: list[Fraction] = field(default_factory=list)
    """For each use of the exponential mechanism, how far its log odds moved."""
    delta: float = 0
    """The chance of an output that only one of the two inputs can give."""

    def shifted(self, draw: Draw, shifts: Iterable[int]) -> None:
        if draw.kind == "laplace":
            self.laplace += sum(map(abs, shifts)) / draw.scale
        else:
            self.mu_squared += sum(s * s for s in shifts) / (draw.scale**2 - _ROUNDING_VARIANCE)

    def epsilon(self, delta: float) -> Fraction | float:
        """A choice counts as pure DP or, by docs/promise.md, as Gaussian: whichever is less."""
        spare, squares = delta - self.delta, sum(each**2 for each in self.choices)
        if spare < 0:
            return math.inf
        return self.laplace + min(
            _gaussian_epsilon(self.mu_squared, spare) + sum(self.choices),
            _gaussian_epsilon(self.mu_squared + squares * math.pi / 8, spare),
        )


def _gaussian_epsilon(mu_squared: Fraction | float, delta: float) -> Fraction | float:
    """Where the curve of Balle and Wang (2018) falls to `delta`."""
    from scipy.optimize import brentq
    from scipy.special import log_ndtr, ndtr

    mu = math.sqrt(mu_squared)

    def excess(epsilon: float) -> float:
        shift = epsilon / mu
        return float(ndtr(mu / 2 - shift) - np.exp(epsilon + log_ndtr(-mu / 2 - shift)) - delta)

    if not mu or excess(0) <= 0:
        return Fraction(0)
    if not delta:
        return math.inf
    return max(float(brentq(excess, 0, mu * (mu + 40))) - _SOLVER_ERROR, 0)


class Tape:
    """The random steps of one run. Given an `earlier` tape, each step repeats that one's output."""

    def __init__(self, earlier: "Tape | None" = None) -> None:
        self._earlier = earlier
        self._seed: int = earlier._seed if earlier else int.from_bytes(random_bytes(16))
        self.steps: list[Step] = []
        self.draws: list[Draw] = []
        """Noise that has been drawn, and not yet added to anything."""
        self.loss = Loss()
        self._reseed()

    def _reseed(self) -> None:
        # A rejection sampler takes more or less entropy by its input, so each step starts afresh.
        self._generator = np.random.default_rng([self._seed, len(self.steps)])

    @contextmanager
    def running(self, taps: Iterable[Tap]) -> Iterator[None]:
        with ExitStack() as stack, injected(lambda count: self._generator.bytes(count)):
            for module, name, stand_in in taps:
                real = getattr(module, name)
                stack.enter_context(patch.object(module, name, partial(stand_in, self, real)))
            yield
        if self.draws or not self.steps:
            raise Diverged("its noise is missing, or is added where the replay cannot see")
        if self._earlier and len(self.steps) != len(self._earlier.steps):
            raise Diverged("the number of noisy steps depends on the data")

    def drawn(self) -> Draw:
        """The one draw that the present step uses."""
        if len(self.draws) != 1:
            raise Diverged(f"a step drew noise {len(self.draws)} times, and not once")
        return self.draws.pop()

    def step(self, public: tuple[Any, ...], exact: Any, output: Any) -> Step:
        """Note a step. Returns the earlier run's matching step, or this one if there is none."""
        at = len(self.steps)
        self.steps.append(Step(public, exact, output))
        self._reseed()
        twin = (self._earlier or self).steps[at : at + 1]
        if not twin or twin[0].public != public:
            raise Diverged(f"the scale or the shape of noisy step {at + 1} depends on the data")
        return twin[0]


def samplers(module: ModuleType, *kinds: str) -> list[Tap]:
    """Taps on a module's `discrete_laplace` or `discrete_gaussian`."""

    def draw(kind: str, tape: Tape, real: Any, scale: Fraction, count: int) -> Any:
        tape.draws.append(Draw(kind, scale, count, real))
        return real(scale, count)

    return [(module, f"discrete_{kind}", partial(draw, kind)) for kind in kinds]


def adding(tape: Tape, real: Any, exact: Integers, noise: Integers) -> Any:
    """Stands in for `add(exact, noise)`."""
    draw, whole = tape.drawn(), exact.astype(object)
    twin = tape.step((draw, exact.shape, noise.shape), whole, real(exact, noise))
    if noise.shape != exact.shape or draw.count < exact.size:
        raise Diverged("several totals share one draw of noise")
    tape.loss.shifted(draw, (whole - twin.exact).ravel())
    return twin.output


class Replay:
    """One run of `release` on `data`, against which its neighbours are replayed.

    `release` returns all that it makes public, in a form that `==` compares.
    """

    def __init__(self, release: Callable[[Any], Any], data: Any, taps: Iterable[Tap]) -> None:
        self._release, self._taps, self.tape = release, list(taps), Tape()
        with self.tape.running(self._taps):
            self.published = release(data)

    def against(self, neighbour: Any) -> Tape:
        tape = Tape(self.tape)
        with tape.running(self._taps):
            published = self._release(neighbour)
        if published != self.published:
            raise Diverged("the result differs, though every noisy number is the same")
        return tape

    def finding(self, name: str, claim: Cost, neighbours: Mapping[str, Any]) -> Finding:
        """The worst of these neighbours, each under a few words that describe it."""
        found = Finding(name, float(claim.epsilon), float(claim.delta), replays=len(neighbours))
        losses = {}
        for who, neighbour in neighbours.items():
            try:
                loss = self.against(neighbour).loss
            except Diverged as cause:
                return replace(found, problem=f"with {who}, {cause}")
            # An epsilon that was converted from rho has slack, which would hide a shortfall.
            if claim.rho and (rho := loss.mu_squared / 2) > claim.rho:
                return replace(found, problem=f"the replay with {who} loses rho {float(rho):.12g}")
            losses[who] = loss.epsilon(float(claim.delta))
        who, most = max(losses.items(), key=lambda item: item[1])
        problem = f"the replay with {who} loses epsilon {float(most):.12g}"
        return replace(
            found, replayed=float(most), problem=problem if most > claim.epsilon else None
        )
