"""Features that are centered on the player, computed from pixels alone."""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from flappy_agents.errors import RunError

PREVIOUS_ACTION_COUNT = 3
MIN_FRAME_COUNT = 3  # for one acceleration
WINDOW_FRACTION = 0.8  # of the frame's height
# These scale rows to the order of magnitude of a pixel, which is in [0, 1].
DISPLACEMENT_SCALE, POSITION_SCALE = 0.8, 0.12
ACCELERATION_RANGE = (-4, 2)  # in rows per step squared; each value has a one-hot input
ENCODER_SIZES = (64, 32)


class PlayerCenteredFeatures(BaseFeaturesExtractor):
    """The newest frame shifted vertically to center the player, and an encoding of the player's trajectory.

    Centering lets a dense network learn each obstacle once, and not again for each height of the player.

    Positions are rounded to rows, so the velocity is a nonlinear function of several displacements, which a
    policy gradient learns slowly. The encoder therefore also predicts the agent's previous actions, as an inverse
    dynamics model (Pathak et al., 2017). The last `PREVIOUS_ACTION_COUNT` features are those probabilities.

    Args:
        observation_space: uint8 stacks of gray frames, (frames, height, width).
        column: The index of a column whose brightest pixel is the player.
    """

    row_offsets: torch.Tensor
    acceleration_values: torch.Tensor

    def __init__(self, observation_space: spaces.Box, column: int = 0) -> None:
        frame_count, height, width = observation_space.shape
        row_count = round(height * WINDOW_FRACTION)
        hidden_size, encoding_size = ENCODER_SIZES
        super().__init__(observation_space, row_count * width + frame_count + encoding_size + PREVIOUS_ACTION_COUNT)
        self.column = column
        values = torch.arange(ACCELERATION_RANGE[0], ACCELERATION_RANGE[1] + 1, dtype=torch.float32)
        self.register_buffer("acceleration_values", values, persistent=False)
        self.register_buffer("row_offsets", torch.arange(row_count) - (row_count - 1) // 2, persistent=False)
        self.encoder = nn.Sequential(
            nn.Linear(frame_count + (frame_count - 2) * len(values), hidden_size),
            nn.LayerNorm(hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, encoding_size),
            nn.ReLU(),
        )
        self.action_decoder = nn.Linear(encoding_size, PREVIOUS_ACTION_COUNT)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        """Take pixel values from 0 to 255, in any dtype."""
        batch_size, frame_count, height, width = observations.shape
        player_rows = observations[..., self.column].max(dim=2).indices
        frame_starts = torch.arange(1, batch_size + 1, device=observations.device) * (frame_count * height) - height
        rows = (player_rows[:, -1:] + self.row_offsets).clamp_(0, height - 1).add_(frame_starts[:, None])
        window = observations.reshape(-1, width).index_select(0, rows.flatten()).view(batch_size, -1)
        positions = player_rows.float() - height / 2
        displacements = positions.diff()
        trajectory = torch.cat([displacements * DISPLACEMENT_SCALE, positions[:, -1:] * POSITION_SCALE], dim=1)
        one_hot = displacements.diff().clamp_(*ACCELERATION_RANGE)[..., None] == self.acceleration_values
        encoding = self.encoder(torch.cat([trajectory, one_hot.flatten(1)], dim=1))
        previous_actions = self.action_decoder(encoding).sigmoid()
        return torch.cat([window.float().mul_(1 / 255), trajectory, encoding, previous_actions], dim=1)


def find_player_column(observation: np.ndarray) -> int:
    """Return the first column of the newest frame's brightest pixels, which must form one small object."""
    shape = observation.shape  # SB3 takes the shortest axis for the channels
    if observation.dtype == np.uint8 and len(shape) == 3 and MIN_FRAME_COUNT <= shape[0] <= min(shape):
        rows, columns = np.nonzero(observation[-1] == observation[-1].max())
        if 4 * np.ptp(rows) < shape[1] and 4 * np.ptp(columns) < shape[2]:
            return int(columns.min())
    raise RunError(
        f"network='centered' needs a stack of at least {MIN_FRAME_COUNT} gray frames in which the player "
        "is the brightest object, with no more frames than rows or columns: use network='dense'"
    )
