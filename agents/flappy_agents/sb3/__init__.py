"""The classes that connect Stable-Baselines3 to the envs and to run directories."""
