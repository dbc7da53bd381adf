"""A drop-in replacement for PLE's `PLE`, `FlappyBird` and `Pixelcopter`, on the native rules."""

from flappy_gym.ple.games import FlappyBird, Pixelcopter
from flappy_gym.ple.ple import PLE

__all__ = ["PLE", "FlappyBird", "Pixelcopter"]
