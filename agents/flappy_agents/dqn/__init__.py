"""DQN: extensions of SB3's that help on these games."""
