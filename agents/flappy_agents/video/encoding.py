"""GIF and MP4 files, encoded by ffmpeg."""

import errno
import itertools
import signal
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

from flappy_agents.storage.atomic import atomic_write

MAX_GIF_FPS = 50  # browsers slow down a GIF whose frames last less than 20 ms
SUFFIXES = (".gif", ".mp4")


def save_video(frames: Iterable[np.ndarray], path: Path, fps: float) -> None:
    """Encode uint8 RGB frames, in constant memory, into a file that appears only once it is complete."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"a video's name must end in {' or '.join(SUFFIXES)}, not {path.name!r}")
    with atomic_write(path) as temporary_path, tempfile.TemporaryDirectory() as directory:
        frames = iter(frames)
        first_frame = next(frames)
        height, width = first_frame.shape[:2]
        frames = itertools.chain([first_frame], frames)
        source = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(fps), "-i", "-"]
        target = f"file:{temporary_path}"
        if path.suffix.lower() == ".mp4":
            codec = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-c:v", "libx264", "-crf", "10", "-pix_fmt", "yuv420p"]
            _run_ffmpeg([*source, *codec, "-f", "mp4", target], path, frames)
        else:
            # One palette serves all frames. In a single pass, ffmpeg would hold them all in memory to choose it.
            lossless, palette = f"{directory}/frames.mov", f"{directory}/palette.png"
            outputs = ["-c:v", "qtrle", lossless, "-vf", "palettegen", "-update", "1", palette]
            _run_ffmpeg([*source, *outputs], path, frames)
            filters = f"[0]fps={min(fps, MAX_GIF_FPS)}[frames];[frames][1]paletteuse=dither=none"
            _run_ffmpeg(["-i", lossless, "-i", palette, "-lavfi", filters, "-f", "gif", target], path)


def _run_ffmpeg(arguments: list[str], path: Path, frames: Iterable[np.ndarray] = ()) -> None:
    """Run ffmpeg with `frames` as its input. imageio-ffmpeg's own writer ignores the exit status."""
    command = [get_ffmpeg_exe(), "-y", "-loglevel", "error", "-xerror", *arguments]
    with tempfile.TemporaryFile() as log:
        try:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log) as process:
                assert process.stdin
                for frame in frames:
                    process.stdin.write(frame.tobytes())
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a broken pipe as EINVAL
                raise
        log.seek(0)
        first_error = log.readline().decode(errors="replace").strip()
    if process.returncode or first_error:
        reason = signal.strsignal(-process.returncode) if process.returncode < 0 else first_error
        raise OSError(f"cannot write {path}: ffmpeg exited with status {process.returncode}: {reason}")
