"""PPO (Schulman et al., 2017, arXiv:1707.06347): the SB3 classes, their config and their presets."""
