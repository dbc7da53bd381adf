"""The games, under PLE's module paths."""

from flappy_gym.ple.games.base import Game
from flappy_gym.ple.games.flappybird import FlappyBird
from flappy_gym.ple.games.pixelcopter import Pixelcopter

__all__ = ["FlappyBird", "Game", "Pixelcopter"]
