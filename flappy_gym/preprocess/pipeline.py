"""Runs steps in order, and fuses the leading ones into the renderer."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium.spaces import Box

from flappy_gym import resources
from flappy_gym.games.spec import MAX_PALETTE_COLORS, GameSpec, Palette
from flappy_gym.preprocess.base import AnyStep, TemporalStep
from flappy_gym.preprocess.color import Binarise, ColorStep, Grayscale
from flappy_gym.preprocess.geometry import ChannelOrder, Crop, Resize, Selection, Subsample
from flappy_gym.preprocess.temporal import Difference, Stack
from flappy_gym.rendering.atlas import load_sprite_sheet
from flappy_gym.rendering.view import View

# Compared by exact type, because a subclass may override `__call__`.
_FUSABLE_TYPES = (Crop, Subsample, Grayscale, Binarise)
_BUILT_IN_TYPES = (*_FUSABLE_TYPES, Resize, ChannelOrder, Stack, Difference)

_BOX_ARRAY_COUNT = 4  # low, high, bounded_below and bounded_above
_OUTPUT_COPY_COUNT = 3  # the output that the caller still holds, and two at the end of an episode


def validate_step_order(steps: Sequence[AnyStep]) -> None:
    for index, step in enumerate(steps):
        resize = next((earlier for earlier in steps[:index] if isinstance(earlier, Resize)), None)
        if resize and isinstance(step, Binarise) and not step.allow_blended:
            raise ValueError(f"{step} classifies exact colors, which {resize} blends: put Binarise before Resize")


def bind_palette(step: AnyStep, game: GameSpec, options: Mapping[str, object] | None) -> AnyStep:
    """Give the game's palette to a `Binarise` that has none."""
    if not isinstance(step, Binarise) or step.palette or step.allow_blended:
        return step
    if game.palette:
        return dataclasses.replace(step, palette=game.palette)
    backgrounds = load_sprite_sheet(game.get_properties(options)).backgrounds if game.build_draw_list else ()
    colors = np.unique(np.reshape(backgrounds, (-1, 3)) @ [1 << 16, 1 << 8, 1])
    if len(colors) > MAX_PALETTE_COLORS:
        raise ValueError(f"Binarise needs {game.name} to set palette, for its {len(colors)} background colors")
    return dataclasses.replace(step, palette=Palette(background=tuple(colors.tolist())))


def fuse_leading_transforms(steps: Sequence[AnyStep], screen: Box) -> tuple[View, Box, Sequence[AnyStep]]:
    """Split `steps` into a view for the leading selections and color conversion, its space, and the other steps."""
    view, space = View(range(screen.shape[0]), range(screen.shape[1])), screen
    for index, step in enumerate(steps):
        if type(step) not in _FUSABLE_TYPES:
            return view, space, steps[index:]
        space = step.space(space)
        if isinstance(step, ColorStep):
            view = view._replace(color=step)
        elif isinstance(step, Selection):
            # The atlas stores each sprite once for each unit of the stride, so a single line gets a stride of 1.
            axes = view.rows[step.slices[0]], view.columns[step.slices[1]]
            rows, columns = (axis if len(axis) > 1 else range(axis.start, axis.start + 1) for axis in axes)
            view = View(rows, columns, view.color)
    return view, space, ()


def compute_spaces(steps: Sequence[AnyStep], space: Box, num_envs: int, bytes_per_env: int = 0) -> list[Box]:
    """Return each step's input space, then the output space. Raise MemoryError before building too large a one."""
    description = f"a batch of {num_envs:,} envs" + (f" with {', '.join(map(str, steps))}" if steps else "")
    spaces, size = [space], num_envs * (bytes_per_env + space.low.nbytes)
    for step in steps:
        history_size = step.depth * space.low.nbytes if isinstance(step, TemporalStep) else 0
        size += num_envs * history_size
        output_count = num_envs * (1 + _OUTPUT_COPY_COUNT) * isinstance(step, Stack)
        resources.require_memory(description, size + history_size * (_BOX_ARRAY_COUNT + output_count))
        spaces.append(space := step.space(space))
        if not isinstance(space, Box):
            raise TypeError(f"{step}.space must return a Box, not {space!r}")
        size += (num_envs + _BOX_ARRAY_COUNT) * space.low.nbytes
    resources.require_memory(description, size + num_envs * _OUTPUT_COPY_COUNT * space.low.nbytes)
    return spaces


class Pipeline:
    """Steps applied in order to the frames of `num_envs` envs. `spaces` is the result of `compute_spaces`."""

    def __init__(self, steps: Sequence[AnyStep], spaces: Sequence[Box], num_envs: int) -> None:
        # Each stage: the step, its history, and the space to check a custom step's output against.
        self._stages: list[tuple[AnyStep, tuple[np.ndarray, ...], Box | None]] = []
        for step, space, output_space in zip(steps, spaces, spaces[1:], strict=False):
            history: tuple[np.ndarray, ...] = ()
            if isinstance(step, TemporalStep):
                history = np.zeros((num_envs, step.depth, *space.shape), space.dtype), np.zeros(num_envs, np.int64)
            self._stages.append((step, history, None if type(step) in _BUILT_IN_TYPES else output_space))
        self.space = spaces[-1]
        self.history = [array for _, history, _ in self._stages for array in history]

    def __call__(self, frames: np.ndarray, indices: np.ndarray, ops: np.ndarray) -> np.ndarray:
        """Process `frames[i]` for env `indices[i]`. `ops` holds a uint8 `HistoryOp` for each."""
        for step, history, space in self._stages:
            frames = step(frames, indices, ops, history) if history else step(frames)  # type: ignore[call-arg]
            if space is not None and (frames.shape, frames.dtype) != ((len(indices), *space.shape), space.dtype):
                raise ValueError(
                    f"{step} returned {frames.dtype} {frames.shape} for {len(indices)} frames, "
                    f"but its space is {space.dtype} {space.shape}"
                )
        return np.ascontiguousarray(frames)
