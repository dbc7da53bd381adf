"""A window that shows frames at a steady rate. This is the only module that needs a display."""

import contextlib
import io
import os
import sys
import time
import warnings
import weakref
from typing import Any

import numpy as np

try:
    with contextlib.redirect_stdout(io.StringIO()):  # pygame prints a banner on import
        import pygame
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        "a window needs pygame: install flappy-gym with its [window] extra", name="pygame"
    ) from None

MIN_LONG_SIDE = 480
NO_DISPLAY = "there is no display to open a window on"

_WINDOWS: weakref.WeakSet[Window] = weakref.WeakSet()
# pygame objects whose SDL objects have been freed. Unless they stay referenced, their destructors free them again.
_STALE_HANDLES: list[object] = []


def has_display() -> bool:
    """Return False if SDL finds no display. Its dummy driver counts only if SDL_VIDEODRIVER names it."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"))):
        return False  # SDL's search would print errors
    try:
        pygame.display.init()
    except pygame.error:
        return False
    driver = pygame.display.get_driver()
    return driver not in ("offscreen", "dummy") or driver == os.environ.get("SDL_VIDEODRIVER")


class Window:
    """Shows frames, enlarging small ones by an integer factor. Once closed, it shows nothing.

    If other code shuts pygame down, as Gymnasium's `HumanRendering.close` does, the next frame reopens the window.

    Attributes:
        fps: The maximum frame rate, or 0 for no limit. It is assignable.
        is_open: False without a display, or once closed.
        held_keys: The keys that are down, and "click" for the left mouse button, in the order of their presses.
    """

    def __init__(self, title: str, shape: tuple[int, ...], fps: float) -> None:
        scale = max(MIN_LONG_SIDE // max(shape[:2]), 1)
        self.fps, self._title, self._size = fps, title, (shape[1] * scale, shape[0] * scale)
        self._next_frame_time = 0.0
        self._pressed_keys: list[str] = []
        self.held_keys: list[str] = []
        self._window: Any = None
        self.is_open = has_display()
        if self.is_open:
            self._create_handles()
        else:
            warnings.warn(f"{NO_DISPLAY}: use render_mode='rgb_array'", stacklevel=2)

    def show(self, frame: np.ndarray) -> list[str]:
        """Wait until the frame is due and show it. Return the keys pressed since the last call, and "click"."""
        if self.is_open:
            if not self._has_valid_handles():
                self._create_handles()
            _dispatch_events()
        if not self.is_open:
            return []
        surface = pygame.image.frombuffer(frame.tobytes(), frame.shape[1::-1], "RGB")
        self._window.get_surface().blit(pygame.transform.scale(surface, self._window.size))
        now = time.perf_counter()
        self._next_frame_time = max(self._next_frame_time + (1 / self.fps if self.fps else 0), now)
        time.sleep(self._next_frame_time - now)
        self._window.flip()
        _dispatch_events()
        keys, self._pressed_keys = self._pressed_keys, []
        return keys

    def close(self) -> None:
        self.is_open = False
        if self._has_valid_handles():
            window, self._window = self._window, None
            window.destroy()

    def _create_handles(self) -> None:
        for window in list(_WINDOWS):  # find stale handles before a new SDL window can reuse a freed address
            window._has_valid_handles()
        pygame.display.init()
        self._window = pygame.Window(self._title, self._size)
        _WINDOWS.add(self)
        pygame.register_quit(_discard_all_handles)

    def _has_valid_handles(self) -> bool:
        try:
            return self._window is not None and bool(self._window.id)
        except pygame.error:  # after pygame.display.quit, which calls no hook
            self._discard_handles()
            return False

    def _discard_handles(self) -> None:
        if self._window is not None:
            _STALE_HANDLES.append(self._window)
            self._window = None


def _discard_all_handles() -> None:
    for window in list(_WINDOWS):
        window._discard_handles()


def _dispatch_events() -> None:
    """All windows share one event queue, so pass each event to its own window."""
    for event in pygame.event.get():
        source = getattr(event, "window", None)
        for window in list(_WINDOWS):
            is_target = source is not None and window._window is source
            if event.type == pygame.QUIT or (is_target and event.type == pygame.WINDOWCLOSE):
                window.close()
            elif is_target and (key := _get_key_name(event)):
                window.held_keys = [held_key for held_key in window.held_keys if held_key != key]
                if event.type in (pygame.KEYDOWN, pygame.MOUSEBUTTONDOWN):
                    window._pressed_keys.append(key)
                    window.held_keys.append(key)


def _get_key_name(event: pygame.Event) -> str | None:
    if event.type in (pygame.KEYDOWN, pygame.KEYUP):
        return pygame.key.name(event.key)
    is_button = event.type in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP)
    return "click" if is_button and event.button == pygame.BUTTON_LEFT else None
