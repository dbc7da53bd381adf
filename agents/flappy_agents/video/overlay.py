"""Enlarges a frame, and draws the score and a caption on it."""

import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFont

TARGET_SIDE = 512
FULL_FONT_SIDE = 288  # the text shrinks on a frame whose shorter side is less


def draw_overlay(frame: np.ndarray, score: int, caption: str = "", scale: int | None = None) -> np.ndarray:
    """Return an RGB frame enlarged by `scale`, with the score at the top and `caption` at the bottom."""
    height, width = frame.shape[:2]
    scale = scale or max(TARGET_SIDE // max(height, width), 1)
    image = Image.fromarray(frame).resize((width * scale, height * scale), Image.Resampling.NEAREST)
    draw, ratio = ImageDraw.Draw(image), min(min(image.size) / FULL_FONT_SIDE, 1)
    for text, size, row, anchor in (
        (str(score), 40, 36 * ratio, "mm"),
        (caption, 18, image.height - 20 * ratio, "md"),
    ):
        font, outline = _load_font(max(round(size * ratio), 8)), round(1 + ratio)
        position = image.width / 2, row
        draw.text(position, text, "white", font, anchor, align="center", stroke_width=outline, stroke_fill="black")
    return np.asarray(image)


_load_font = functools.cache(ImageFont.load_default)
