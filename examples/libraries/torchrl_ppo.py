"""TorchRL's PPO on the native vector env, which it takes in same-step mode.

Usage: python examples/libraries/torchrl_ppo.py [STEPS]
"""

import sys

import gymnasium as gym
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import GymWrapper, ObservationNorm, RewardSum, TransformedEnv
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

torch.manual_seed(0)
vector_env = gym.make_vec("flappy_gym:FlappyBirdState-v0", 64, autoreset_mode="SameStep", frame_skip=3)
env = TransformedEnv(GymWrapper(vector_env, categorical_action_encoding=True), RewardSum())
observation_std = torch.tensor([50.0, 6, 60, 50, 50, 60, 50, 50])
observation_mean = torch.tensor([160.0, 0, 80, 110, 210, 220, 110, 210])
env.append_transform(
    ObservationNorm(observation_mean, observation_std, in_keys=["observation"], standard_normal=True)
)
env.set_seed(0)

logits = TensorDictModule(MLP(8, 2, num_cells=[64, 64]), ["observation"], ["logits"])
actor = ProbabilisticActor(
    logits, ["logits"], distribution_class=torch.distributions.Categorical, return_log_prob=True
)
critic = ValueOperator(MLP(8, 1, num_cells=[64, 64]))
advantage_module = GAE(gamma=0.95, lmbda=0.95, value_network=critic)
loss_module = ClipPPOLoss(actor, critic, normalize_advantage=True)
optimizer = torch.optim.Adam(loss_module.parameters(), 2e-3)

returns = []
total_steps = int(sys.argv[1]) if len(sys.argv) > 1 else 307_200
for batch in Collector(env, actor, frames_per_batch=2048, total_frames=total_steps):
    returns += batch["next", "episode_reward"][batch["next", "done"]].tolist()
    with torch.no_grad():
        batch = advantage_module(batch).reshape(-1)
    for _ in range(4):
        for minibatch_indices in torch.randperm(len(batch)).split(256):
            losses = loss_module(batch[minibatch_indices])
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
            optimizer.step()
print("mean return:", torch.tensor(returns[-100:]).mean().item())
