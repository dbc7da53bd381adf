"""Preprocessing steps, which work on batches of frames. `preprocess=` and the wrappers both run these."""

from flappy_gym.preprocess.base import AnyStep, HistoryOp, Step, TemporalStep
from flappy_gym.preprocess.color import Binarise, Grayscale
from flappy_gym.preprocess.geometry import ChannelOrder, Crop, Resize, Subsample
from flappy_gym.preprocess.parsing import get_step_names, parse_pipeline, register_step
from flappy_gym.preprocess.temporal import Difference, Stack

__all__ = [
    "AnyStep",
    "Binarise",
    "ChannelOrder",
    "Crop",
    "Difference",
    "Grayscale",
    "HistoryOp",
    "Resize",
    "Stack",
    "Step",
    "Subsample",
    "TemporalStep",
    "get_step_names",
    "parse_pipeline",
    "register_step",
]

for _step in (Crop, Subsample, Resize, Grayscale, Binarise, Difference, Stack, ChannelOrder):
    register_step(_step)
