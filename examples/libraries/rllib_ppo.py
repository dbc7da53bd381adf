"""RLlib's PPO, with remote env runners that each step a native vector env.

Usage: python examples/libraries/rllib_ppo.py [STEPS]
To train across machines, install flappy-gym on each, and give `ray.init` your cluster's address.
"""

import os
import site
import sys
import tempfile
from pathlib import Path

# These settings keep Ray on this machine. Even with usage statistics off, Ray 2.61 queries cloud metadata
# addresses unless it finds a cluster file in the home directory, so it gets an empty one.
home_directory = tempfile.TemporaryDirectory()
Path(home_directory.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home_directory.name, USERPROFILE=home_directory.name)
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import ray  # noqa: E402
from ray.rllib.algorithms.ppo import PPOConfig  # noqa: E402
from ray.rllib.connectors.env_to_module import MeanStdFilter  # noqa: E402

ray.init(num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1")
algorithm = (
    PPOConfig()
    .environment("flappy_gym:FlappyBirdState-v0", env_config={"frame_skip": 3, "max_episode_steps": 1000})
    .env_runners(
        num_env_runners=2,
        num_envs_per_env_runner=16,
        gym_env_vectorize_mode="vector_entry_point",
        env_to_module_connector=lambda env, spaces, device: MeanStdFilter(),
    )
    .training(
        lr=1e-3,
        gamma=0.95,
        lambda_=0.95,
        train_batch_size_per_learner=2048,
        minibatch_size=256,
        num_epochs=4,
        # With RLlib's defaults for these, the policy becomes deterministic and then collapses.
        clip_param=0.2,
        grad_clip=0.5,
        entropy_coeff=0.01,
        vf_clip_param=100,
    )
    .rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
    .debugging(seed=0)
    .build_algo()
)
for _ in range((int(sys.argv[1]) if len(sys.argv) > 1 else 100_000) // 2048):
    result = algorithm.train()
print("mean return:", result["env_runners"]["episode_return_mean"])
algorithm.stop()
ray.shutdown()
