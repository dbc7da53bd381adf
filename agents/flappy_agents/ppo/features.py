"""Features that follow the player's row, computed from pixels alone."""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from flappy_agents.errors import RunError
from flappy_agents.ppo.centering import InputCentering

PREVIOUS_ACTION_COUNT = 3
MIN_FRAME_COUNT = 3  # for one acceleration
# These scale rows to the order of magnitude of the other features.
DISPLACEMENT_SCALE, POSITION_SCALE = 0.8, 0.12
ACCELERATION_RANGE = (-4, 2)  # in rows per step squared; each value has a one-hot input
ENCODER_SIZES = (64, 32)
WINDOW_FRACTION = 0.8  # of the frame's height
WINDOW_GAIN = 0.3  # keeps hundreds of centered pixels from outweighing the trajectory
MARGIN_ROWS = 2  # at the top and the bottom, which the tracker does not search
MIN_EXPLAINED_VARIANCE = 0.2
MIN_SEARCH_SAMPLES = 200


class TrajectoryFeatures(BaseFeaturesExtractor):
    """The base class of the extractors that encode the player's rows over a stack of gray frames.

    Positions are rounded to rows, so the velocity is a nonlinear function of several displacements, which a
    policy gradient learns slowly. The encoder therefore also predicts the agent's previous actions, as an inverse
    dynamics model (Pathak et al., 2017). The last features are those probabilities, for each action but the first.

    Args:
        observation_space: uint8 stacks of gray frames, (frames, height, width).
        action_count: The number of actions.

    Attributes:
        column: The index of the player's column, or -1 if there is none.
    """

    row_offsets: torch.Tensor
    acceleration_values: torch.Tensor
    column: int

    def __init__(self, observation_space: spaces.Box, action_count: int) -> None:
        (frame_count, height, width), (hidden_size, encoding_size) = observation_space.shape, ENCODER_SIZES
        row_count = round(height * WINDOW_FRACTION)
        self.prediction_count = PREVIOUS_ACTION_COUNT * (action_count - 1)
        self.window_size, self.trajectory_size = (
            row_count * width,
            frame_count + encoding_size + self.prediction_count,
        )
        super().__init__(observation_space, self.window_size + self.trajectory_size)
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
        self.action_decoder = nn.Linear(encoding_size, self.prediction_count)

    def select_window(self, observations: torch.Tensor, player_rows: torch.Tensor) -> torch.Tensor:
        """Return the rows of the newest frame around the player's, as float32 (batch, window_size)."""
        batch_size, frame_count, height, width = observations.shape
        frame_starts = torch.arange(1, batch_size + 1, device=observations.device) * (frame_count * height) - height
        rows = (player_rows[:, -1:] + self.row_offsets).clamp_(0, height - 1).add_(frame_starts[:, None])
        return observations.reshape(-1, width).index_select(0, rows.flatten()).view(batch_size, -1).float()

    def encode_trajectory(self, player_rows: torch.Tensor, height: int) -> torch.Tensor:
        """Return the features of the player's rows, which are int64 (batch, frames)."""
        positions = player_rows.float() - height / 2
        displacements = positions.diff()
        trajectory = torch.cat([displacements * DISPLACEMENT_SCALE, positions[:, -1:] * POSITION_SCALE], dim=1)
        one_hot = displacements.diff().clamp_(*ACCELERATION_RANGE)[..., None] == self.acceleration_values
        encoding = self.encoder(torch.cat([trajectory, one_hot.flatten(1)], dim=1))
        return torch.cat([trajectory, encoding, self.action_decoder(encoding).sigmoid()], dim=1)


class PlayerCenteredFeatures(TrajectoryFeatures):
    """The newest frame shifted vertically to center the player, and an encoding of the player's trajectory.

    Centering lets a dense network learn each obstacle once, and not again for each height of the player.

    Args:
        observation_space: uint8 stacks of gray frames, (frames, height, width).
        column: The index of a column whose brightest pixel is the player.
        action_count: The number of actions.
    """

    def __init__(self, observation_space: spaces.Box, column: int = 0, action_count: int = 2) -> None:
        super().__init__(observation_space, action_count)
        self.column = column

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        """Take pixel values from 0 to 255, in any dtype."""
        player_rows = observations[..., self.column].max(dim=2).indices
        window = self.select_window(observations, player_rows).mul_(1 / 255)
        return torch.cat([window, self.encode_trajectory(player_rows, observations.shape[2])], dim=1)


class TrackingFeatures(TrajectoryFeatures):
    """A dense layer on whole frames with `InputCentering`. It follows a player that the first rollout reveals.

    Each column's candidate is its brightest thin object. A candidate is the player if the agent's own actions
    explain its vertical acceleration. The layer then reads the newest frame, shifted to center the player, and the
    player's trajectory. Otherwise it reads the two newest frames as they are.

    Args:
        observation_space: uint8 stacks of gray frames, (frames, height, width).
        layer_size: The number of the layer's outputs.
        centering_steps: The env steps over which `InputCentering` measures.
        action_count: The number of actions.
    """

    stored_column: torch.Tensor

    def __init__(
        self, observation_space: spaces.Box, layer_size: int, centering_steps: int, action_count: int
    ) -> None:
        super().__init__(observation_space, action_count)
        frame_pair_size = observation_space.low[-2:].size
        self.centering = InputCentering(frame_pair_size, centering_steps, is_image=True)
        self.centering.scale.fill_(1 / 255)
        self.frame_pair_layer = nn.Linear(frame_pair_size, layer_size)
        self.window_layer = nn.Linear(self.window_size, layer_size, bias=False)
        self.trajectory_layer = nn.Linear(self.trajectory_size, layer_size)
        self.activation = nn.Sequential(nn.LayerNorm(layer_size), nn.ReLU())
        self._features_dim = layer_size + self.prediction_count
        # `forward` branches on `column`, which as a tensor would block export and synchronize with a GPU.
        self.column = -1
        self.register_buffer("stored_column", torch.tensor(self.column))
        self.register_load_state_dict_post_hook(_restore_column)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        """Take pixel values from 0 to 255, in any dtype."""
        pixels, player_rows = self._select_pixels(observations)
        if player_rows is None:
            outputs = self.activation(self.centering.apply_layer(self.frame_pair_layer, pixels))
            return nn.functional.pad(outputs, (0, self.prediction_count))
        trajectory = self.encode_trajectory(player_rows, observations.shape[2])
        outputs = self.centering.apply_layer(self.window_layer, pixels) * WINDOW_GAIN
        outputs = outputs + self.trajectory_layer(trajectory)
        return torch.cat([self.activation(outputs), trajectory[:, -self.prediction_count :]], dim=1)

    def measure_inputs(self, observations: torch.Tensor, previous_actions: torch.Tensor, step_count: int) -> None:
        """Update the statistics from a sample of a rollout of `step_count` env steps."""
        if self.centering.measured_steps == 0:
            self.column = find_controlled_column(observations, previous_actions)
            self.stored_column.fill_(self.column)
        self.centering.update_statistics(self._select_pixels(observations)[0].float(), step_count)

    def _select_pixels(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        if self.column < 0:
            return observations[:, -2:].flatten(1), None
        player_rows = track_thin_object(observations[..., self.column])
        return self.select_window(observations, player_rows), player_rows


def _restore_column(features: TrackingFeatures, _keys: object) -> None:
    features.column = int(features.stored_column)


def track_thin_object(columns: torch.Tensor) -> torch.Tensor:
    """Return the row of the brightest object that is at most two rows high, in each frame of a column.

    This is a morphological top-hat transform. `columns` is (..., frames, height), and the result (..., frames).
    A frame in which the object has merged with another keeps the row of the frame before it.
    """
    height = columns.shape[-1]
    pixels = columns.contiguous().flatten()  # torch vectorizes one long axis, and the margins separate the frames
    eroded = pixels[:-2].minimum(pixels[1:-1]).minimum(pixels[2:])
    opened = eroded[:-2].maximum(eroded[1:-1]).maximum(eroded[2:])
    contrasts = nn.functional.pad(pixels[MARGIN_ROWS:-MARGIN_ROWS] - opened, (MARGIN_ROWS, MARGIN_ROWS))
    # A key has the contrast and the row, because amax is several times as fast as argmax.
    keys = contrasts.view(columns.shape).int().mul_(height).sub_(torch.arange(height, device=pixels.device).int())
    keys = keys[..., MARGIN_ROWS:-MARGIN_ROWS].amax(-1)
    tracked_keys = [keys[..., 0]]
    for frame in range(1, columns.shape[-2]):
        tracked_keys.append(torch.where(keys[..., frame] > 0, keys[..., frame], tracked_keys[-1]))
    return -torch.stack(tracked_keys, dim=-1).long() % height


def find_controlled_column(observations: torch.Tensor, previous_actions: torch.Tensor) -> int:
    """Return the column whose object's acceleration the last two actions explain best, or -1."""
    is_complete = previous_actions[:, 1] >= 0
    if is_complete.sum() < MIN_SEARCH_SAMPLES:
        return -1
    rows = track_thin_object(observations[is_complete, -MIN_FRAME_COUNT:].permute(0, 3, 1, 2))
    accelerations = rows.diff(n=2)[..., 0].cpu().double().numpy()
    indicators = nn.functional.one_hot(previous_actions[is_complete, :2].long()).flatten(1).cpu().double().numpy()
    predictions = indicators @ np.linalg.lstsq(indicators, accelerations)[0]
    explained_variances = predictions.var(0) / (accelerations.var(0) + 1e-6)
    return int(explained_variances.argmax()) if explained_variances.max() >= MIN_EXPLAINED_VARIANCE else -1


def require_frame_stack(network: str, space: spaces.Box) -> None:
    """Raise `RunError` unless `space` has stacks of gray frames. SB3 takes the shortest axis for the channels."""
    shape = space.shape
    is_stack = space.dtype == np.uint8 and len(shape) == 3 and MIN_FRAME_COUNT <= shape[0] <= min(shape)
    if not is_stack or shape[1] <= 2 * MARGIN_ROWS:
        raise RunError(
            f"network={network!r} needs a stack of at least {MIN_FRAME_COUNT} gray frames, with more rows than "
            f"{2 * MARGIN_ROWS} and no more frames than rows or columns, not {shape}: use network='dense'"
        )


def find_player_column(frame: np.ndarray) -> int:
    """Return the first column of a frame's brightest pixels, which must form one small object."""
    rows, columns = np.nonzero(frame == frame.max())
    if 4 * np.ptp(rows) >= frame.shape[0] or 4 * np.ptp(columns) >= frame.shape[1]:
        raise RunError("network='centered' needs the player to be the brightest object: use network='dense'")
    return int(columns.min())
