"""One parameter's gradient for each of many examples, in forms that need not spell it out.

The first dimension is the unit that is clipped: an example, or after `merged` a person. A norm and
a sum are always taken from the same tensors, so the bound holds whatever the tensors are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

# Terms that nearly cancel leave mostly rounding error. A norm is raised by this part of their size.
_CANCELLATION = 2.0**-16


@dataclass(frozen=True)
class Dense:
    """The gradients themselves, flat: units x entries."""

    values: Tensor

    @property
    def entries(self) -> int:
        return self.values.shape[1]

    def squares(self) -> Tensor:
        return _squares(self.values)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        total.addmv_(self.values.T, weights.to(self.values))

    def dense(self) -> "Dense":
        return self

    def merged(self, rows: Tensor, weights: Tensor) -> "Dense":
        return Dense(_gather(self.values[:, None], rows, weights).sum(1))


@dataclass(frozen=True)
class Outer:
    """Sums over positions of an outer product, as a linear layer or a convolution gives.

    The norm comes from two Gram matrices ("ghost clipping": Li et al., 2022).
    """

    values: Tensor
    """Units x positions x the rows of the weight."""
    inputs: Tensor
    """Units x positions x its columns."""

    @property
    def entries(self) -> int:
        return self.values.shape[-1] * self.inputs.shape[-1]

    def squares(self) -> Tensor:
        if self.values.shape[1] == 1:
            return (_squares(self.values) * _squares(self.inputs))[:, 0]
        return _with_margin(*self.measured())

    def measured(self) -> tuple[Tensor, Tensor]:
        """Each unit's squared norm, and the sum of its terms' norms."""
        left, right = _gram(self.values), _gram(self.inputs)
        terms = _diagonal(left, self.values) * _diagonal(right, self.inputs)
        return left.mul_(right).sum((1, 2)), terms.sqrt().sum(1)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        scaled = self.values * weights.to(self.values)[:, None, None]
        table = total.view(self.values.shape[-1], -1)
        table.addmm_(scaled.flatten(0, 1).T, self.inputs.flatten(0, 1))

    def dense(self) -> Dense:
        return Dense((self.values.mT @ self.inputs).flatten(1))

    def merged(self, rows: Tensor, weights: Tensor) -> "Outer":
        return Outer(_gather(self.values, rows, weights), _gather(self.inputs, rows))


@dataclass(frozen=True)
class Lookup:
    """Additions to a few rows of an embedding table."""

    values: Tensor
    """Units x positions x width."""
    inputs: Tensor
    """Units x positions: the row that each position adds to."""
    height: int

    @property
    def entries(self) -> int:
        return self.height * self.values.shape[-1]

    def squares(self) -> Tensor:
        return _with_margin(*self.measured())

    def measured(self) -> tuple[Tensor, Tensor]:
        keys, places = torch.unique(self._keys(), return_inverse=True)
        sums = self._added(len(keys), places, self.values.double())
        exact = sums.new_zeros(len(self.values))
        exact.index_add_(0, keys // self.height, sums.square().sum(1))
        return exact, _squares(self.values).sqrt().sum(1)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        scaled = self.values * weights.to(self.values)[:, None, None]
        total.view(self.height, -1).index_add_(0, self.inputs.flatten(), scaled.flatten(0, 1))

    def dense(self) -> Dense:
        units = len(self.values)
        return Dense(self._added(units * self.height, self._keys(), self.values).view(units, -1))

    def merged(self, rows: Tensor, weights: Tensor) -> "Lookup":
        return Lookup(_gather(self.values, rows, weights), _gather(self.inputs, rows), self.height)

    def _keys(self) -> Tensor:
        units = torch.arange(len(self.inputs), device=self.inputs.device)
        return self.inputs + self.height * units[:, None]

    @staticmethod
    def _added(height: int, places: Tensor, values: Tensor) -> Tensor:
        table = values.new_zeros(height, values.shape[-1])
        return table.index_add_(0, places.flatten(), values.flatten(0, 1))


@dataclass(frozen=True)
class Tied:
    """The sum of an `Outer` and a `Lookup`: an embedding that is the output layer's weight too."""

    values: Tensor
    inputs: Tensor
    additions: Tensor
    ids: Tensor

    @property
    def _parts(self) -> tuple[Outer, Lookup]:
        height = self.values.shape[-1]
        return Outer(self.values, self.inputs), Lookup(self.additions, self.ids, height)

    @property
    def entries(self) -> int:
        return self.values.shape[-1] * self.inputs.shape[-1]

    def squares(self) -> Tensor:
        """|A + B|^2 = |A|^2 + |B|^2 + 2 <A, B>, where B is zero outside the rows looked up."""
        (outer, outer_size), (lookup, lookup_size) = (part.measured() for part in self._parts)
        shared = self.values.take_along_dim(self.ids[:, None, :], 2).double()
        cross = (shared * (self.inputs.double() @ self.additions.double().mT)).sum((1, 2))
        return _with_margin(outer + lookup + 2 * cross, outer_size + lookup_size)

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        for part in self._parts:
            part.add_to(total, weights)

    def dense(self) -> Dense:
        outer, lookup = self._parts
        whole = outer.dense()
        rows = whole.values.view(-1, self.inputs.shape[-1])
        rows.index_add_(0, lookup._keys().flatten(), self.additions.flatten(0, 1))
        return whole

    def merged(self, rows: Tensor, weights: Tensor) -> "Tied":
        outer, lookup = (part.merged(rows, weights) for part in self._parts)
        return Tied(outer.values, outer.inputs, lookup.values, lookup.inputs)


Factor = Dense | Outer | Lookup | Tied
Gradients = dict[str, Factor]


def joined(uses: Sequence[Factor]) -> Factor:
    """The gradient of a parameter that the model used in several places."""
    kinds = {type(use) for use in uses}
    if len(uses) == 1:
        return uses[0]
    if Dense in kinds:
        return Dense(sum((use.dense().values for use in uses[1:]), uses[0].dense().values))
    if len(kinds) == 1:
        parts = {name: [tensors(use)[name] for use in uses] for name in tensors(uses[0])}
        return _rebuilt(uses[0], {name: torch.cat(each, 1) for name, each in parts.items()})
    outer, lookup = (joined([use for use in uses if type(use) is k]) for k in (Outer, Lookup))
    return Tied(*tensors(outer).values(), *tensors(lookup).values())


def stacked(factors: Sequence[Factor], places: Sequence[Tensor], count: int) -> Factor:
    """Factors of one kind as one, with each unit at its place. Other units and positions are 0."""
    if len(factors) == 1 and len(places[0]) == count:
        return factors[0]
    parts = {}
    for name in tensors(factors[0]):
        each = [tensors(factor)[name] for factor in factors]
        longest = max(part.shape[1] for part in each)
        parts[name] = each[0].new_zeros(count, longest, *each[0].shape[2:])
        for where, part in zip(places, each, strict=True):
            parts[name][where.to(part.device), : part.shape[1]] = part
    return _rebuilt(factors[0], parts)


def cheapest(factor: Factor) -> Factor:
    """The form in which the norm is quickest to take (Bu, Mao and Xu, 2022)."""
    if isinstance(factor, Outer | Tied):
        (_, positions, rows), columns = factor.values.shape, factor.inputs.shape[-1]
        # Gram matrices take arithmetic in 64 bits. Gradients take several passes through memory.
        if positions > 1 and positions * (positions + 15) * (rows + columns) > 25 * rows * columns:
            return factor.dense()
    return factor


def tensors(factor: Factor) -> dict[str, Tensor]:
    return {name: part for name, part in vars(factor).items() if isinstance(part, Tensor)}


def finite(factor: Factor) -> Tensor:
    """Which units hold no NaN or infinity."""
    parts = [part.flatten(1).sum(1).isfinite() for part in tensors(factor).values()]
    return torch.stack(parts).all(0)


def only(factor: Factor, kept: Tensor) -> Factor:
    """With the other units set to zero. A weight of zero would not do: 0 * NaN is NaN."""
    parts = {
        name: part.masked_fill(~kept.to(part.device).view(-1, *[1] * (part.ndim - 1)), 0)
        for name, part in tensors(factor).items()
    }
    return _rebuilt(factor, parts)


def _rebuilt(factor: Factor, parts: dict[str, Tensor]) -> Factor:
    return replace(factor, **parts)  # type: ignore[arg-type]


def _gather(part: Tensor, rows: Tensor, weights: Tensor | None = None) -> Tensor:
    """Each person's rows (people x rows), laid end to end as more positions."""
    picked = part[rows.to(part.device)]
    if weights is not None:
        picked *= weights.to(part)[:, :, None, None]
    return picked.flatten(1, 2)


def _squares(values: Tensor) -> Tensor:
    """Squared lengths along the last dimension, with room for entries whose squares underflow."""
    return values.square().sum(-1).double() + values.shape[-1] * torch.finfo(values.dtype).tiny


def _gram(values: Tensor) -> Tensor:
    wide = values.double()
    return wide @ wide.mT


def _diagonal(gram: Tensor, values: Tensor) -> Tensor:
    """What `_squares` gives, from the Gram matrix of the values."""
    return gram.diagonal(0, 1, 2) + values.shape[-1] * torch.finfo(values.dtype).tiny


def _with_margin(squares: Tensor, terms: Tensor) -> Tensor:
    return squares.clamp(min=0) + (_CANCELLATION * terms).square()
