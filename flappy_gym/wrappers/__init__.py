"""Wrappers for single and vector envs. Given a vector env, each class returns a vector wrapper."""

from flappy_gym.wrappers.mixing import HeuristicMixing
from flappy_gym.wrappers.observation import (
    Binarise,
    ChannelOrder,
    Crop,
    Difference,
    Grayscale,
    Preprocess,
    Resize,
    Stack,
    Subsample,
)
from flappy_gym.wrappers.shaping import HeuristicShaping

__all__ = [
    "Binarise",
    "ChannelOrder",
    "Crop",
    "Difference",
    "Grayscale",
    "HeuristicMixing",
    "HeuristicShaping",
    "Preprocess",
    "Resize",
    "Stack",
    "Subsample",
]
