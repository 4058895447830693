"""The AdamW optimizer for small networks.

It calls torch's functional implementation. The classes in `torch.optim` import torch's compiler on first use, which
takes longer than fitting these networks.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """Adam with decoupled weight decay, whose learning rate is passed to each step."""

    def __init__(
        self, parameters: Sequence[Tensor], betas: tuple[float, float] = (0.9, 0.999), weight_decay: float = 0
    ) -> None:
        self.parameters = list(parameters)
        self.betas = betas
        self.weight_decay = weight_decay
        self.first_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self.second_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self.step_counts = [torch.zeros(()) for _ in parameters]

    def step(self, loss: Tensor, learning_rate: float) -> None:
        """Compute the gradients of `loss` and update the parameters in place."""
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self.parameters)]
        with torch.no_grad():
            adam(
                params=self.parameters,
                grads=gradients,
                exp_avgs=self.first_moments,
                exp_avg_sqs=self.second_moments,
                max_exp_avg_sqs=[],
                state_steps=self.step_counts,
                fused=True,
                decoupled_weight_decay=True,
                amsgrad=False,
                maximize=False,
                beta1=self.betas[0],
                beta2=self.betas[1],
                lr=learning_rate,
                weight_decay=self.weight_decay,
                eps=1e-8,
            )
