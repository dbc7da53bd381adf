"""The first layer's product with images that differ from each other in few pixels."""

import pytest
import torch
from torch import nn

from flappy_agents.ppo.centering import InputCentering
from flappy_agents.sparse import subtract_first_image


def create_images(batch_size, pixel_count, density):
    """Return a slice of a wider batch, whose rows have random pixels on one random background."""
    torch.manual_seed(0)
    pixels = torch.randint(256, (batch_size + 1, pixel_count + 5), dtype=torch.uint8)
    return torch.where(torch.rand(batch_size, pixel_count + 5) < density, pixels[1:], pixels[0])[:, 5:]


@pytest.mark.parametrize(("pixel_count", "density"), [(96, 0), (31, 0.03), (1001, 0.08)])
def test_a_sparse_batch_has_the_dense_outputs_and_gradients(pixel_count, density):
    images = create_images(100, pixel_count, density)
    assert subtract_first_image(images) is not None
    centering, layer = InputCentering(pixel_count, 1, is_image=True), nn.Linear(pixel_count, 19)
    centering.update_statistics(create_images(100, pixel_count, 1).float(), 1)
    actual, expected = centering.apply_layer(layer, images), layer(centering(images.float()))
    torch.testing.assert_close(actual, expected)
    gradient = torch.randn_like(expected)
    gradients = [torch.autograd.grad(outputs, list(layer.parameters()), gradient) for outputs in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "images", [create_images(100, 96, 0.5), create_images(8, 96, 0.03), create_images(100, 96, 0.03).float()]
)
def test_a_dense_small_or_float_batch_is_not_encoded(images):
    assert subtract_first_image(images) is None
