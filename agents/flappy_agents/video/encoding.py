"""GIF files, encoded by Pillow, and MP4 files, encoded by ffmpeg."""

import errno
import itertools
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image

from flappy_agents.storage.atomic import atomic_write

MAX_GIF_FPS = 50  # browsers slow down a GIF whose frames last less than 20 ms
TRANSPARENT_INDEX = 255
SUFFIXES = (".gif", ".mp4")


def save_video(frames: Iterable[np.ndarray], path: Path, fps: float) -> None:
    """Encode uint8 RGB frames, in constant memory, into a file that appears only once it is complete."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"a video's name must end in {' or '.join(SUFFIXES)}, not {path.name!r}")
    with atomic_write(path) as temporary_path:
        if path.suffix.lower() == ".mp4":
            _write_mp4(iter(frames), temporary_path, path, fps)
        else:
            with temporary_path.open("wb") as file:
                file.writelines(_encode_gif(frames, fps))


def _encode_gif(frames: Iterable[np.ndarray], fps: float) -> Iterator[bytes]:
    """Yield a GIF's blocks. Pillow's own `save` would hold all frames in memory."""
    gif_fps, frame_count, previous = min(fps, MAX_GIF_FPS), 0, None
    for index, frame in enumerate(frames):
        if index * gif_fps < frame_count * fps:
            continue
        # Each frame has its own palette, and is transparent where it equals the previous one.
        is_changed = np.ones(frame.shape[:2], bool) if previous is None else (frame != previous).any(2)
        is_changed[0, 0] = True
        colors = Image.fromarray(frame[is_changed][None]).quantize(TRANSPARENT_INDEX, Image.Quantize.MAXCOVERAGE)
        indices = np.full(is_changed.shape, TRANSPARENT_INDEX, np.uint8)
        indices[is_changed] = np.asarray(colors)[0]
        image = Image.fromarray(indices)
        image.putpalette(bytes(colors.getpalette() or ()).ljust(3 * 256, b"\0"))
        if previous is None:
            yield from GifImagePlugin.getheader(image, info={"loop": 0})[0]
        start, stop = (10 * round(100 * count / gif_fps) for count in (frame_count, frame_count + 1))
        options: dict[str, Any] = {"duration": stop - start, "transparency": TRANSPARENT_INDEX, "disposal": 1}
        yield from GifImagePlugin.getdata(image, include_color_table=True, **options)
        frame_count, previous = frame_count + 1, frame
    yield b";"


def _write_mp4(frames: Iterator[np.ndarray], temporary_path: Path, path: Path, fps: float) -> None:
    """Run ffmpeg with `frames` as its input. imageio-ffmpeg's own writer ignores the exit status."""
    from imageio_ffmpeg import get_ffmpeg_exe  # only the agents extra has it

    first_frame = next(frames)
    height, width = first_frame.shape[:2]
    command = [get_ffmpeg_exe(), "-y", "-loglevel", "error", "-xerror"]
    command += ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(fps), "-i", "-"]
    command += ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-c:v", "libx264", "-crf", "10", "-pix_fmt", "yuv420p"]
    command += ["-f", "mp4", f"file:{temporary_path}"]
    with tempfile.TemporaryFile() as log:
        try:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as process:
                assert process.stdin
                for frame in itertools.chain([first_frame], frames):
                    process.stdin.write(frame.tobytes())
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a broken pipe as EINVAL
                raise
        log.seek(0)
        first_error = log.readline().decode(errors="replace").strip()
    if process.returncode or first_error:
        reason = signal.strsignal(-process.returncode) if process.returncode < 0 else first_error
        raise OSError(f"cannot write {path}: ffmpeg exited with status {process.returncode}: {reason}")
