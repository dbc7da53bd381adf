"""Video frames and files."""

import errno
import itertools
import subprocess
import sys

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from flappy_agents.inference.actors import TrainingCourses
from flappy_agents.inference.loading import resolve_actor
from flappy_agents.video import encoding, record_video
from flappy_agents.video.frames import generate_frames
from flappy_agents.video.overlay import draw_overlay


class CountingModel:
    """A recurrent model whose state counts the steps of its episode. It never flaps."""

    def __init__(self):
        self.step_counts = []

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        self.step_counts.append(state := 0 if state is None else state + 1)
        return np.zeros(len(observation), int), state


def read_metadata(path):
    frames = imageio_ffmpeg.read_frames(path)
    metadata = next(frames)
    return metadata["size"], metadata["fps"], sum(1 for _ in frames)


def test_watch_saves_videos(run_cli, run_cli_expecting_error, runs, tmp_path):
    run_cli(
        "watch", runs / "reinforce", "--save", tmp_path / "a.gif", "--seconds", 1, "--saliency", "--advice", "gap"
    )
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.size, gif.n_frames) == ((288, 512), 30)
    path = tmp_path / ("-a é.MP4" if sys.platform == "win32" else "-a:b é.MP4")
    run_cli("watch", runs / "dqn", "--save", path, "--seconds", 1)
    assert read_metadata(path) == ((480, 480), 30, 30)
    assert "already exists" in run_cli_expecting_error("watch", "gap", "--save", tmp_path / "a.gif")


def test_video_has_the_envs_size_and_tick_rate(run_cli, tmp_path):
    flags = ["--game", "pixelcopter", "--width", 301, "--height", 100, "--fps", 120, "--seconds", 0.5]
    for name in ("a.mp4", "a.gif"):
        run_cli("watch", "steer", *flags, "--save", tmp_path / name)
    assert read_metadata(tmp_path / "a.mp4") == ((302, 100), 120, 60)
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.size, gif.n_frames, gif.info["duration"]) == ((301, 100), 25, 20)


def test_watch_shows_frames_in_a_window(run_cli, monkeypatch):
    frames = []
    monkeypatch.setattr("flappy_gym.rendering.window.Window.show", lambda _, frame: frames.append(frame) or [])
    run_cli("watch", "steer", "--theme", "black", "--seconds", 0.2)
    assert len(frames) == 6
    assert not frames[0][:10, :10].any()


@pytest.mark.parametrize("name", ["a.gif", "a.mp4"])
def test_failed_encoder_raises_and_leaves_no_file(tmp_path, name):
    resource = pytest.importorskip("resource", reason="needs POSIX")
    frames = np.random.default_rng(0).integers(256, size=(10, 64, 64, 3), dtype=np.uint8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"ffmpeg exited with status|File too large"):
            encoding.save_video(frames, tmp_path / name, 30)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error_number", [errno.EPIPE, errno.EINVAL], ids=["posix", "windows"])
def test_encoder_that_exits_early_is_reported(tmp_path, monkeypatch, error_number):
    def raise_broken_pipe(_):
        raise OSError(error_number, "broken pipe")

    class FailingProcess(subprocess.Popen):
        def __init__(self, _command, **options):
            super().__init__([sys.executable, "-c", "raise SystemExit(3)"], **options)
            self.stdin.write = raise_broken_pipe

    imageio_ffmpeg.get_ffmpeg_exe()  # starts a process on its first call
    monkeypatch.setattr(subprocess, "Popen", FailingProcess)
    with pytest.raises(OSError, match="ffmpeg exited with status 3"):
        encoding.save_video([np.zeros((8, 8, 3), np.uint8)], tmp_path / "a.mp4", 30)
    assert not list(tmp_path.iterdir())


def test_recurrent_state_is_reset_for_each_episode(tmp_path):
    model = CountingModel()
    record_video(model, tmp_path / "a.mp4", 2, env_id="FlappyBirdState-v0", frame_skip=2)
    length = model.step_counts.index(0, 1)
    assert length > 5
    assert model.step_counts == [index % length for index in range(len(model.step_counts))]


@pytest.mark.parametrize(("first_course", "expected_course"), [(None, 3), (1, 1)])
def test_video_starts_on_an_unseen_course_by_default(first_course, expected_course):
    actor = resolve_actor(CountingModel(), env_id="PixelcopterState-v0", frame_skip=3)
    actor.training_courses = TrainingCourses(["0-2"])
    env = gymnasium.make("PixelcopterPixels-v0", course=expected_course)
    env.reset()
    for frame in itertools.islice(generate_frames(actor, first_course), 5):
        screen, *_, info = env.step(0)
        np.testing.assert_array_equal(frame, draw_overlay(screen, info["score"]))


def test_gif_has_the_colors_and_duration_of_its_frames(tmp_path):
    frames = list(itertools.islice(generate_frames(resolve_actor("random")), 60))
    encoding.save_video(frames, tmp_path / "a.gif", 30)
    with Image.open(tmp_path / "a.gif") as gif:
        pairs = [
            (np.asarray(image.convert("RGB")), image.info["duration"]) for image in ImageSequence.Iterator(gif)
        ]
    assert sum(duration for _, duration in pairs) == 2000
    errors = np.abs(np.array([frame for frame, _ in pairs], np.int16) - frames)
    assert errors.max() <= 3  # the sky has more than 255 colors
