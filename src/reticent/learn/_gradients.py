"""The fast path: the gradient of each example's own loss, for a group that runs under vmap.

The model and the loss see each example as a batch of one, so nothing that they do along the batch
can let one example change another's gradient. Each example also gets its own view of every
parameter, which autograd differentiates like any tensor. That is right for any use of a parameter,
and slow for large ones, so the common layers are intercepted and kept as factors.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.func import debug_unwrap
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from reticent.learn._branches import READS, Branches, Unbatchable, VmapRule
from reticent.learn._embeddings import LOOKUPS, check_all_caught, check_options, look_up
from reticent.learn._factors import Dense, Factor, Gradients, joined
from reticent.learn._layer_rules import ARGUMENTS, Rule, rules_for
from reticent.learn._objective import Trained
from reticent.learn._recurrent import RECURRENT

_SHORT_FLOATS = torch.float16, torch.bfloat16
_FILLS = frozenset({torch.index_fill, Tensor.index_fill})
_REQUIRES_GRAD, _GRAD_FN = (getattr(Tensor, name).__get__ for name in ("requires_grad", "grad_fn"))


def group_gradients(
    trained: Trained, parts: Sequence[Any], n: int, randomness: str = "different"
) -> Gradients:
    """The gradients of `n` stacked examples, for each parameter that the model used.

    Raises `Diverged` if they take different branches, and `Unbatchable` or any error of vmap's
    if they cannot run together.
    """
    parameters = trained.parameters
    shared = {name: parameter.detach() for name, parameter in parameters.items()}
    views = {name: value.expand(n, *value.shape).requires_grad_() for name, value in shared.items()}
    calls: list[_LayerCall] = []

    def loss(own: dict[str, Tensor], example: Sequence[Any]) -> Any:
        with _Interceptor(own, shared, calls, Branches(example)) as interceptor:
            try:
                return trained.loss(own, example)
            finally:
                interceptor.check()

    with torch.enable_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # vmap loops for some ops
        total = torch.func.vmap(loss, randomness=randomness)(views, parts).sum()
        if not total.requires_grad:
            return {}
        check_all_caught(total)
        sources = [*views.values(), *(call.probe for call in calls), *parameters.values()]
        found = torch.autograd.grad(total, sources, allow_unused=True)
    for name, gradient in zip(parameters, found[-len(views) :], strict=True):
        if gradient is not None:
            raise Unbatchable(f"{name!r} is used through a reference that was kept elsewhere")
    uses: dict[str, list[Factor]] = {name: [] for name in views}
    for name, gradient in zip(views, found, strict=False):
        if gradient is not None:
            uses[name].append(Dense(gradient.reshape(n, -1)))
    for call, gradient in zip(calls, found[len(views) :], strict=False):
        if gradient is not None:
            call.check()
            for name, rule in call.rules:
                uses[name].append(rule(call.inputs, gradient.to(shared[name].dtype)))
    return {name: joined(each) for name, each in uses.items() if each}


@dataclass(frozen=True)
class _LayerCall:
    """One call of an intercepted layer, with the examples along the first dimension."""

    rules: list[tuple[str, Rule]]
    inputs: Tensor
    version: int
    probe: Tensor
    """Zeros that were added to the output, and so have its gradient."""

    def check(self) -> None:
        if self.inputs._version != self.version:  # autograd makes this check for plain training
            raise Unbatchable(f"it changes the input of {self.rules[0][0]!r} in place")


class _Record(VmapRule):
    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        inputs, outputs = (
            part.expand(info.batch_size, *part.shape) if dim is None else part.movedim(dim, 0)
            for part, dim in zip(arguments[:2], dims, strict=False)
        )
        probe = outputs.new_zeros(()).expand(outputs.shape).requires_grad_()
        arguments[2](inputs.detach(), inputs._version, probe)
        return outputs + probe, 0


class _Interceptor(TorchFunctionMode):
    """Runs a known layer on the shared weights, and records what its gradient is made of."""

    def __init__(
        self,
        own: Mapping[str, Tensor],
        shared: Mapping[str, Tensor],
        calls: list[_LayerCall],
        branches: Branches,
    ) -> None:
        super().__init__()
        self._names = {id(view): name for name, view in own.items()}
        self._shared, self._calls, self._branches = shared, calls, branches
        self._stop: BaseException | None = None

    def check(self) -> None:
        """Raise the first error again, since a model that catches it takes another branch."""
        if self._stop is not None:
            stop, self._stop = self._stop, None
            raise stop

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            result = self._run(func, args, kwargs or {})
            if isinstance(result, Tensor) and result.dtype in _SHORT_FLOATS:
                raise Unbatchable(
                    "it computes in 16 bits, whose rounding depends on the batch. To avoid that, "
                    "call model.float() and use no autocast"
                )
        except AttributeError:  # how hasattr() learns its answer
            raise
        except BaseException as error:
            self._stop = self._stop or error
            raise
        return result

    def _run(self, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        if kwargs.get("generator") is not None:  # some such draws are shared by the whole group
            raise Unbatchable("it draws from a generator object")
        if func in _FILLS:  # vmap shifts the ids, so -1 would fill another example's last place
            raise Unbatchable("it calls index_fill. To avoid that, use index_fill_ on a clone")
        # vmap hides the graph, so a model that asks would skip its hooks and weight penalties.
        if func == _REQUIRES_GRAD:
            return debug_unwrap(args[0]).requires_grad
        if func == _GRAD_FN and debug_unwrap(args[0]).grad_fn is not args[0].grad_fn:
            raise Unbatchable("it reads grad_fn, as a backward hook does")
        if func in READS:
            return self._branches.read(func, [*args, *kwargs.values()])
        if func in RECURRENT:
            return RECURRENT[func](self._linear, *args, **kwargs)
        if func is functional.scaled_dot_product_attention and _learns_its_mask(args, kwargs):
            with sdpa_kernel(SDPBackend.MATH):
                return func(*args, **kwargs)
        if func in (functional.embedding, functional.embedding_bag):
            check_options(kwargs)
        if func in ARGUMENTS and (outputs := self._layer(func, args, kwargs)) is not None:
            return outputs
        # A bag needs no such care: vmap runs it on one example after another.
        if func in LOOKUPS:
            return look_up(func, args, kwargs)
        return self._branches.run(func, args, kwargs)

    def _linear(self, *args: Any) -> Any:
        return self._run(functional.linear, args, {})

    def _layer(self, func: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
        """The layer's outputs, or None if it has no rule or no trained weight."""
        roles = ARGUMENTS[func]
        call = dict(zip(roles, args, strict=False)) | dict(kwargs)
        view = call.get("weight")
        if len(args) > len(roles) or id(view) not in self._names:
            return None
        used = []
        for role, rule in rules_for(func, call).items():
            if name := self._names.get(id(call.get(role))):
                call[role] = self._shared[name]
                used.append((name, rule))
        if not used:
            return None
        outputs = func(*map(call.get, roles[: len(args)]), **{key: call[key] for key in kwargs})
        if not torch.is_grad_enabled():
            return outputs

        def record(inputs: Tensor, version: int, probe: Tensor) -> None:
            self._calls.append(_LayerCall(used, inputs, version, probe))

        # The view is passed so that the rule runs even if this input is the same for everyone.
        return _Record.apply(call["input"], outputs, record, view)  # type: ignore[no-untyped-call]


def _learns_its_mask(args: Any, kwargs: Mapping[str, Any]) -> bool:
    """As in T5. vmap hides that from attention, which then picks a kernel with no such gradient."""
    mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
    return mask is not None and debug_unwrap(mask).requires_grad
