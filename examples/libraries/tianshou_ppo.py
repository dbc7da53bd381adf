"""Tianshou's PPO. It steps single envs itself.

Usage: python examples/libraries/tianshou_ppo.py [STEPS]
"""

import sys

import gymnasium as gym
import torch
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, VectorEnvNormObs
from tianshou.trainer import OnPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic


def make_env():
    return gym.make("flappy_gym:FlappyBirdState-v0", frame_skip=3, max_episode_steps=1000)


def make_feature_network():
    return Net(state_shape=8, hidden_sizes=[64, 64], activation=torch.nn.Tanh)


torch.manual_seed(0)
envs = VectorEnvNormObs(DummyVectorEnv([make_env] * 32))
envs.seed(0)
actor = DiscreteActor(preprocess_net=make_feature_network(), action_shape=2, softmax_output=False)
algorithm = PPO(
    policy=DiscreteActorPolicy(actor=actor, action_space=make_env().action_space),
    critic=DiscreteCritic(preprocess_net=make_feature_network()),
    optim=AdamOptimizerFactory(lr=2e-3),
    gamma=0.95,
)
collector = Collector(algorithm, envs, VectorReplayBuffer(2048, len(envs)))
algorithm.run_training(
    OnPolicyTrainerParams(
        training_collector=collector,
        max_epochs=1,
        epoch_num_steps=int(sys.argv[1]) if len(sys.argv) > 1 else 200_000,
        collection_step_num_env_steps=2048,
        update_step_num_repetitions=4,
        batch_size=256,
        show_progress=False,
    )
)
print("mean return:", Collector(algorithm, envs).collect(n_episode=32, reset_before_collect=True).returns.mean())
