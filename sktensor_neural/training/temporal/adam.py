"""Adam for temporal models."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...models.temporal.parts import Array, Part, like

# A fit has only hundreds of steps, in which the gradients change by orders of magnitude.
_BETA1, _BETA2 = 0.8, 0.95


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Join some tensors into one vector."""
    return torch.cat([tensor.flatten() for tensor in tensors])


class Adam:
    """Adam on one vector, each of whose elements has its multiple of the rate."""

    def __init__(self, values: Tensor, steps: Tensor | float = 1.0) -> None:
        self.values, self.steps, self._count = values, steps, 0
        self._mean, self._square = torch.zeros_like(values), torch.zeros_like(values)

    def state(self) -> Any:
        """Return the step count and the moments."""
        return self._count, self._mean.cpu().numpy(), self._square.cpu().numpy()

    def resume(self, state: Any) -> None:
        """Undo `state`."""
        self._count, *moments = state
        self._mean, self._square = (like(moment, self.values) for moment in moments)

    def step(self, gradient: Tensor, rate: float) -> None:
        """Move against the gradient."""
        self._count += 1
        self._mean.lerp_(gradient, 1 - _BETA1)
        self._square.lerp_(gradient * gradient + 1e-16, 1 - _BETA2)
        rate *= (1 - _BETA2**self._count) ** 0.5 / (1 - _BETA1**self._count)
        self.values.addcmul_(self._mean * self.steps, self._square.rsqrt(), value=-rate)


class PartAdam(Adam):
    """Adam on a module's parameters, which become views of its vector.

    What has learned from earlier entries moves by ``share``, the new entries' share of all, and
    feels as much of its prior. The rows marked ``is_new`` have learned nothing yet.
    """

    def __init__(self, part: Part, share: float, is_new: Array, frozen: Sequence[str] = ()) -> None:
        self._part, self.parameters, shares, steps = part, [], [], []
        for inner in part.modules():
            assert isinstance(inner, Part)
            for name, parameter in inner.named_parameters(recurse=False):
                own = torch.full_like(parameter, share)
                if name in inner.tables:
                    own[like(is_new, own)] = 1
                self.parameters.append(parameter)
                shares.append(own)
                steps.append(own * inner.steps.get(name, 1) * (name not in frozen))
        super().__init__(flatten(self.parameters).detach(), flatten(steps))
        nn.utils.vector_to_parameters(self.values, self.parameters)
        self._shares = flatten(shares)

    def prior_gradient(self) -> Tensor:
        """Return the gradient of the module's penalty."""
        gradients = torch.autograd.grad(
            torch.as_tensor(self._part.penalty()), self.parameters, materialize_grads=True
        )
        return flatten(gradients) * self._shares
