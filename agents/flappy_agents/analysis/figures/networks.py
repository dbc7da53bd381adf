"""Images of a network's inputs, maps, activations and weights."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from flappy_agents.analysis.figures.layout import Plot, create_panels, label_panel
from flappy_agents.analysis.inputs import find_image_axes


def maps(observation: np.ndarray, scores: Mapping[str, np.ndarray]) -> Plot:
    """Draw saliency or feature maps beside their observation.

    Args:
        observation: One image, or a stack of them, of which the newest is shown.
        scores: Maps of shape `(height, width)`, by title.
    """
    figure, panels = create_panels(len(scores) + 1, len(scores) + 1, (2.4, 3))
    _show_image(panels[0], "input", observation, next((values.shape for values in scores.values()), None))
    for panel, (name, values) in zip(panels[1:], scores.items(), strict=True):
        figure.colorbar(panel.imshow(values, cmap="inferno", vmin=0, vmax=values.max() or 1), shrink=0.7)
        label_panel(panel, name).axis("off")
    return figure


def activation_cdfs(quartiles: Mapping[str, np.ndarray]) -> Plot:
    """Draw the cumulative distribution of each quartile of the hidden activations.

    Args:
        quartiles: Results of `activation_quartiles`, by title.
    """
    figure, panels = create_panels(len(quartiles), len(quartiles), (3, 3))
    for panel, (name, rows) in zip(panels, quartiles.items(), strict=True):
        for row, percentile in zip(rows, (25, 50, 75), strict=True):
            panel.ecdf(row, label=f"{percentile}th percentile")
        label_panel(panel, name, "hidden activation", "fraction of frames", x_is_count=False)
    panels[0].legend(fontsize="small")
    return figure


def weight_grid(weights: np.ndarray) -> Plot:
    """Draw each neuron's weights as a tile: red is positive and blue negative.

    Args:
        weights: The result of `neuron_weights`. For a stack of frames, the newest is shown.
    """
    images = np.stack([_select_last_channel(image) for image in weights])
    column_count = math.ceil(math.sqrt(2 * len(images)))
    tiles = np.pad(images, ((0, -len(images) % column_count), (0, 3), (0, 3)), constant_values=np.nan)
    sheet = np.vstack([np.hstack(list(row)) for row in tiles.reshape(-1, column_count, *tiles.shape[1:])])
    figure, (panel,) = create_panels(1, 1, (12, min(max(11 * sheet.shape[0] / sheet.shape[1], 2), 12)))
    limit = np.percentile(np.abs(images), 99.8)
    figure.colorbar(panel.imshow(sheet, cmap="RdBu_r", vmin=-limit, vmax=limit), shrink=0.6)
    panel.axis("off")
    return figure


def stages(images: Sequence[tuple[str, np.ndarray]]) -> Plot:
    """Draw one frame after each preprocessing step.

    Args:
        images: The result of `preprocessing_stages`.
    """
    figure, panels = create_panels(len(images), len(images), (2.1, 3.2))
    for panel, (name, image) in zip(panels, images, strict=True):
        _show_image(panel, f"{name}\n{image.shape}", image)
    return figure


def _select_last_channel(image: np.ndarray, size: tuple[int, ...] | None = None) -> np.ndarray:
    image = np.atleast_2d(image)
    channels = np.moveaxis(image, find_image_axes(image.shape, size), (-2, -1))
    return channels.reshape(-1, *channels.shape[-2:])[-1]


def _show_image(panel: Axes, title: str, image: np.ndarray, size: tuple[int, ...] | None = None) -> None:
    is_rgb = image.shape[2:] == (3,) and image.dtype == np.uint8
    panel.imshow(image if is_rgb else _select_last_channel(image, size), cmap="gray", interpolation="nearest")
    label_panel(panel, title).axis("off")
