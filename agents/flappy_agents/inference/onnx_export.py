"""Converts an SB3 policy to ONNX, by tracing its torch modules."""

import contextlib
import logging
import warnings
from typing import Any

import onnx
import onnxscript  # noqa: F401  (torch imports it late, and wraps the error if it is missing)
import torch
from torch.distributions import Distribution

from flappy_agents.errors import RunError
from flappy_agents.inference.actors import make_env
from flappy_agents.inference.onnx_agent import format_metadata
from flappy_agents.ppo.policy import DensePolicy
from flappy_agents.sb3.logits import compute_logits, is_value_based, make_logit_fn

OPSET_VERSION = 20


class _LogitNetwork(torch.nn.Module):
    """Takes observations in the env's layout and dtype."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        if observations.shape[1:] != self.policy.observation_space.shape:
            observations = observations.permute(0, 3, 1, 2)
        if isinstance(self.policy, DensePolicy):
            return self.policy.create_logit_fn()(observations)
        return compute_logits(self.policy, observations)


def convert_to_onnx(agent: Any) -> onnx.ModelProto:
    """Return an `Agent`'s network, with the input `observations`, the output `logits` and its env as metadata."""
    policy = agent.policy
    if make_logit_fn(policy) is None or hasattr(policy, "lstm_hidden_state_shape"):
        raise RunError(f"ONNX export needs a feedforward SB3 policy, not {type(policy).__name__}")
    with contextlib.closing(make_env(agent)) as env:
        agent.make_action_fn(env, True)  # validates the spaces
        example = torch.tensor(env.observation_space.low).expand(2, *env.observation_space.shape).contiguous()
    metadata = format_metadata(agent, is_value_based(policy))
    with contextlib.ExitStack() as stack:
        # The exporter logs and warns about torch's own internals, and cannot trace a distribution's validation.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback((logger := logging.getLogger("torch.onnx")).setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        stack.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        Distribution.set_default_validate_args(False)
        program = torch.onnx.export(
            _LogitNetwork(policy).eval(),
            (example.to(policy.device),),
            input_names=["observations"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET_VERSION,
            verbose=False,
        )
    assert program
    model = program.model_proto
    graph = model.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.ClearField("metadata_props")  # stack traces, which have local paths
    onnx.helper.set_model_props(model, metadata)
    return model
