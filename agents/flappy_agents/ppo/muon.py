"""Muon in float32, with Adam for the parameters that Muon does not suit."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim.adam import adam

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 4
MIN_MATRIX_SIDE = 16  # excludes output layers, and input layers on a state vector
ADAM_OPTIONS: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False}


def orthogonalize(matrix: torch.Tensor) -> torch.Tensor:
    """Return `matrix` with its singular values moved close to 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


def is_hidden_matrix(parameter: torch.Tensor) -> bool:
    return parameter.ndim >= 2 and min(len(parameter), parameter[0].numel()) >= MIN_MATRIX_SIDE


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) on hidden weight matrices and convolution kernels, and Adam on the rest.

    It differs from the reference and from `torch.optim.Muon` in three ways. It makes 4 Newton-Schulz iterations,
    not 5. They are in float32, since most CPUs emulate bfloat16. And it does not multiply a tall matrix's step by
    `sqrt(rows / columns)`, so every matrix's step has about the same spectral norm.

    `step` does not synchronize with the host, so with a tensor as `lr` it can be captured in a CUDA graph.

    Args:
        params: All parameters of a network. A weight with at least 16 inputs and 16 outputs gets Muon.
        lr: Adam's learning rate.
        matrix_lr_scale: Muon's learning rate as a multiple of `lr`, so that one schedule drives both.
        momentum: Muon's Nesterov momentum.
        weight_decay: Decoupled weight decay of the matrices, per unit of Muon's learning rate.
    """

    # torch wraps these only to hide them from its compiler, which takes a second to import.
    add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Optimizer.state_dict)

    def __init__(
        self,
        params: Iterable[torch.Tensor],
        lr: float | torch.Tensor = 2e-3,
        matrix_lr_scale: float = 10.0,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
    ) -> None:
        defaults = {"lr": lr, "matrix_lr_scale": matrix_lr_scale, "momentum": momentum}
        # With "fused", load_state_dict keeps Adam's step counters on the device of their parameters.
        super().__init__(params, defaults | {"weight_decay": weight_decay, "fused": True})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
                for parameter in filter(is_hidden_matrix, parameters):
                    self._step_muon(parameter, group)
                self._step_adam([parameter for parameter in parameters if not is_hidden_matrix(parameter)], group)
        return loss

    def _step_muon(self, parameter: Any, group: dict[str, Any]) -> None:
        state, momentum = self.state[parameter], group["momentum"]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        buffer = state["momentum_buffer"]
        torch.add(parameter.grad, buffer, alpha=momentum, out=buffer)
        update = orthogonalize(parameter.grad.add(buffer, alpha=momentum).flatten(1)).reshape(parameter.shape)
        if group["weight_decay"]:
            update.add_(parameter, alpha=group["weight_decay"])
        parameter.sub_(update.mul_(group["lr"] * group["matrix_lr_scale"]))

    def _step_adam(self, parameters: list[Any], group: dict[str, Any]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), device=parameter.device)
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in parameters]
        means, squares, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
        adam(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            lr=group["lr"],
            maximize=False,
            **ADAM_OPTIONS,
        )
