"""The steps, their wrappers, and the renderer that does the leading ones."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import assert_same, assert_vector_envs_agree, collect_rollout, make_sync_env, sample_actions
from hypothesis import given
from hypothesis import strategies as st

from flappy_gym import GAMES, games, preprocess, wrappers
from flappy_gym.games import flappybird
from flappy_gym.heuristics import Adviser
from flappy_gym.preprocess import Binarise, Crop, Grayscale, Resize, Subsample, parsing
from flappy_gym.rendering import patches

PIPELINES = [
    "dqn",
    "difference",
    "Grayscale(), Resize(42, 42), Stack(2), ChannelOrder('last')",
    "Subsample(3, 5), Crop(2, 14, 1), ChannelOrder('first')",
    "Resize(20, 30), Grayscale(), Difference(0.99), Stack(3)",
]


def apply_wrappers(env, pipeline, game):
    steps = preprocess.parse_pipeline(pipeline, games.get_game(game))
    return functools.reduce(lambda env, step: getattr(wrappers, type(step).__name__)(env, **vars(step)), steps, env)


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("game", GAMES)
def test_the_keyword_equals_the_wrapper_chain(game, pipeline):
    fast = gym.make(f"{game}Pixels-v0", theme="varied", preprocess=pipeline)
    chain = apply_wrappers(gym.make(f"{game}Pixels-v0", theme="varied"), pipeline, game)
    assert fast.observation_space == chain.observation_space
    results = collect_rollout(fast, sample_actions(0, 250), seed=0)
    assert_same(results, collect_rollout(chain, sample_actions(0, 250), seed=0))
    assert_same(results[:20], collect_rollout(gym.make(chain.spec), sample_actions(0, 19), seed=0)[:20])
    assert all(result[0] in fast.observation_space for result in results)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_vector_wrappers_equal_single_ones(pipeline, mode):
    vector = apply_wrappers(gym.make_vec("PixelcopterPixels-v0", 3, autoreset_mode=mode), pipeline, "Pixelcopter")
    singles = make_sync_env(
        lambda: apply_wrappers(gym.make("PixelcopterPixels-v0"), pipeline, "Pixelcopter"), 3, mode
    )
    assert_vector_envs_agree(vector, singles, sample_actions(0, 100, 3))


@given(st.sampled_from(GAMES), st.sampled_from([[], [Grayscale()], [Binarise()]]), st.data())
def test_the_renderer_draws_any_selection_as_a_slice_of_the_screen(game, color, data):
    height, width = games.get_game(game).get_properties().screen_shape
    top, left = (data.draw(st.integers(0, side - 1)) for side in (height, width))
    bottom, right = data.draw(st.integers(top + 1, height)), data.draw(st.integers(left + 1, width))
    steps = [
        Crop(top, bottom, left, right),
        Subsample(*data.draw(st.tuples(*[st.integers(1, 9)] * 2))),
        *color,
    ]
    envs = gym.make_vec(f"{game}Pixels-v0", 2, preprocess=steps, render_mode="rgb_array", frame_skip=7)
    envs.reset(seed=top)
    for step in range(12):
        observations = envs.step([step % 3 == 2, step % 2])[0]
        assert_same(
            observations, functools.reduce(lambda frames, step: step(frames), steps, np.stack(envs.render()))
        )


@pytest.mark.parametrize(
    ("game", "name", "shape", "dtype"),
    [
        ("FlappyBird", "dqn", (4, 128, 72), np.uint8),
        ("FlappyBird", "difference", (100, 72), np.float32),
        ("Pixelcopter", "dqn", (4, 48, 48), np.uint8),
        ("Pixelcopter", "difference", (48, 48), np.float32),
    ],
)
def test_the_named_pipelines_shapes(game, name, shape, dtype):
    observation = gym.make(f"{game}Pixels-v0", preprocess=name).reset()[0]
    assert (observation.shape, observation.dtype) == (shape, dtype)


def test_the_steps_agree_with_their_formulas():
    frames = np.random.default_rng(0).integers(256, size=(2, 12, 18, 3), dtype=np.uint8)
    red, green, blue = np.moveaxis(frames, 3, 0)
    assert_same(Grayscale()(frames), np.round(0.21 * red + 0.72 * green + 0.07 * blue).astype(np.uint8))
    means = frames.reshape(2, 4, 3, 9, 2, 3).mean((2, 4))
    np.testing.assert_allclose(Resize(4, 9)(frames), means, atol=0.501)

    plain, difference = (
        [
            result[0]
            for result in collect_rollout(gym.make("PixelcopterPixels-v0", preprocess=steps), [0] * 9, seed=0)
        ]
        for steps in ("Binarise()", "Binarise(), Difference(0.25)")
    )
    np.testing.assert_array_equal(difference[0], plain[0])
    np.testing.assert_array_equal(difference[1:], np.array(plain[1:]) - 0.25 * np.array(plain[:-1]))


def test_binarise_keeps_just_the_birds_and_the_pipes_of_every_theme():
    art = flappybird.scene.draw_sprites()
    assert not Binarise()(np.stack(art.backgrounds)).any()
    for number, sprite in enumerate(art.sprites):
        opaque = sprite[..., 3] > 0
        assert (
            Binarise()(sprite[None, ..., :3])[0][opaque] == (number >= flappybird.scene.FIRST_PIPE_SPRITE)
        ).all()


def test_only_the_varied_theme_varies():
    def collect_first_frames(theme):
        return {frame.tobytes() for frame in gym.make_vec("FlappyBirdPixels-v0", 60, theme=theme).reset(seed=0)[0]}

    assert (len(collect_first_frames("fixed")), len(collect_first_frames("varied"))) == (1, 6)


def test_custom_step_as_keyword_and_wrapper():
    class Mirror(preprocess.Step):
        def __call__(self, frames):
            return frames[:, :, ::-1]

    envs = [
        gym.make("PixelcopterPixels-v0", preprocess=[Mirror()]),
        wrappers.Preprocess(gym.make("PixelcopterPixels-v0"), Mirror()),
    ]
    for env in envs:
        assert_same(env.reset(seed=0)[0], gym.make("PixelcopterPixels-v0").reset(seed=0)[0][:, ::-1])


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("atari", "must be 'dqn', 'difference', 'ppo' or a list of steps"),
        ("print('run')", "must be 'dqn', 'difference', 'ppo' or a list of steps"),
        ("Stack(0)", "frames must be an integer from 1"),
        ("Stack(size=2)", "unexpected keyword argument 'size'"),
        ("Crop(bottom=49)", "does not fit"),
        ("Grayscale(), Grayscale()", r"takes uint8 \(height, width, 3\)"),
        ("Resize(36, 36), Binarise(255)", "put Binarise before Resize"),
        ("Stack(2), Resize(8, 8)", "put it before Stack"),
    ],
)
def test_invalid_pipeline_raises(pipeline, message):
    with pytest.raises(ValueError, match=message):
        gym.make("PixelcopterPixels-v0", preprocess=pipeline)


def test_binarise_after_resize_raises_across_wrappers():
    envs = [
        gym.make("PixelcopterPixels-v0", preprocess="Resize(36, 36)"),
        wrappers.Crop(wrappers.Resize(gym.make_vec("PixelcopterPixels-v0", 2), 36, 36), 1),
        make_sync_env(lambda: wrappers.Resize(gym.make("PixelcopterPixels-v0"), 36, 36), 2, "NextStep"),
    ]
    for env in envs:
        with pytest.raises(ValueError, match="put Binarise before Resize"):
            wrappers.Binarise(env)


def resize_in_numpy(frames, height, width):
    """The definition of Resize: float32 sums over rows and then over columns, each in increasing order."""
    values = frames.astype(np.float32)
    for axis, size, initial in ((1, height, 0), (2, width, 0.5 * (frames.dtype == np.uint8))):
        lines = np.moveaxis(values, axis, 0)
        totals = np.full((size, *lines.shape[1:]), initial, np.float32)
        for index, line in enumerate(lines):
            for output in range(index * size // len(lines), -(-(index + 1) * size // len(lines))):
                overlap = min((output + 1) * len(lines), (index + 1) * size) - max(
                    output * len(lines), index * size
                )
                totals[output] += np.float32(overlap / len(lines)) * line
        values = np.moveaxis(totals, 0, axis)
    return values.astype(frames.dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("shape", "size"),
    [((44, 28), (22, 7)), ((60, 12), (3, 3)), ((50, 37, 3), (21, 16)), ((9, 5), (20, 11)), ((33, 40), (1, 1))],
)
def test_resize_equals_its_definition_exactly(shape, size, dtype):
    frames = np.random.default_rng(0).choice([0, 0, 255, 255, 7], (20, *shape)).astype(dtype)
    assert_same(Resize(*size)(frames), resize_in_numpy(frames, *size))


def assert_fused_resize_is_exact(game, steps, step_count=12, **kwargs):
    envs = gym.make_vec(f"{game}Pixels-v0", 3, preprocess=steps, render_mode="rgb_array", frame_skip=5, **kwargs)
    envs.reset(seed=0)
    steer, steps = Adviser(envs, "steer"), envs.preprocess_steps
    for _ in range(step_count):
        observations = envs.step(steer() & [1, 1, 0])[0]
        assert_same(
            observations, functools.reduce(lambda frames, step: step(frames), steps, np.stack(envs.render()))
        )


@given(st.sampled_from([[], [Grayscale()], [Binarise(255)]]), st.data())
def test_fused_resize_equals_resizing_the_screen(color, data):
    top, left, rows, columns = (data.draw(st.integers(*bounds)) for bounds in ((0, 99), (0, 60), (1, 3), (1, 3)))
    size = data.draw(st.tuples(st.integers(1, 100), st.integers(1, 70)))
    steps = [Crop(top, 512 - left, left), Subsample(rows, columns), *color, Resize(*size)]
    assert_fused_resize_is_exact("FlappyBird", steps, theme="varied")


@pytest.mark.parametrize("factor", [2, 3, 6, 7, 8])
def test_resizing_only_the_width_equals_the_general_kernel(factor):
    frames = np.random.default_rng(0).integers(256, size=(50, 9, 11 * factor), dtype=np.uint8)
    # Doubling the rows selects the float32 kernel, and averaging equal rows is exact.
    assert_same(Resize(9, 11)(frames), Resize(9, 11)(frames.repeat(2, 1)))


def test_fused_resize_is_exact_for_adjacent_sprites():
    assert_fused_resize_is_exact("Pixelcopter", "Grayscale(), Resize(31, 45)", 40, width=200, height=130)


@pytest.mark.parametrize(("name", "value"), [("CACHE_BYTES", 3000), ("TABLE_BITS", 3)])
def test_fused_resize_is_exact_when_its_cache_overflows(monkeypatch, name, value):
    monkeypatch.setattr(patches, name, value)
    monkeypatch.setattr(patches, "get_workspace_pool", lambda *_: [])
    assert_fused_resize_is_exact("FlappyBird", "Grayscale(), Resize(84, 84)", 30)


def test_fused_resize_is_thread_safe():
    def collect_frames(seed):
        envs = gym.make_vec("FlappyBirdPixels-v0", 16, preprocess="Grayscale(), Resize(80, 80)", frame_skip=3)
        return [envs.reset(seed=seed)[0], *(envs.step(actions)[0] for actions in sample_actions(0, 30, 16))]

    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(collect_frames, range(3))), list(map(collect_frames, range(3))))


@dataclass(frozen=True)
class Edges(preprocess.Step):
    dtype: str = "uint8"

    def __call__(self, frames):
        return abs(np.diff(frames.astype(np.int16), axis=1)).astype(self.dtype)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "bool"])
def test_custom_step_observations_lie_in_the_space(dtype):
    env = gym.make("PixelcopterPixels-v0", preprocess=[Grayscale(), Edges(dtype), preprocess.Stack(2)])
    observation = env.reset(seed=0)[0]
    assert observation.any()
    assert observation in env.observation_space


@pytest.mark.parametrize("transform", [lambda frames: frames[:, :5], lambda frames: frames * 1.0])
def test_custom_step_output_must_match_its_space(transform):
    class Inconsistent(preprocess.Step):
        def space(self, space):
            return space

        def __call__(self, frames):
            return transform(frames)

    with pytest.raises(ValueError, match=r"but its space is uint8 \(48, 48, 3\)"):
        gym.make("PixelcopterPixels-v0", preprocess=[Inconsistent(), preprocess.Stack(2)]).reset()


def test_kernels_reject_frames_of_the_wrong_shape():
    env = gym.wrappers.TransformObservation(
        gym.make("PixelcopterPixels-v0"), lambda frame: frame.repeat(9, 0), None
    )
    with pytest.raises(ValueError, match=r"expected \(48, 48, 3\)"):
        wrappers.Stack(env).reset()
    for step in (Grayscale(), Binarise(), Resize(4, 4)):
        with pytest.raises(ValueError, match="takes"):
            step(np.zeros((1, 8, 8, 2), np.uint8))


def test_a_subclass_that_overrides_a_built_in_step_is_not_fused():
    class InvertedCrop(Crop):
        def __call__(self, frames):
            return 255 - super().__call__(frames)

        space = preprocess.Step.space

    actual, expected = (
        gym.make("PixelcopterPixels-v0", preprocess=[cls(3)]).reset(seed=0)[0] for cls in (InvertedCrop, Crop)
    )
    assert_same(actual, 255 - expected)


def test_a_registered_step_works_as_text(monkeypatch):
    monkeypatch.setattr(parsing, "STEP_CLASSES", dict(parsing.STEP_CLASSES))
    assert preprocess.register_step(Edges) is Edges
    env = gym.make("PixelcopterPixels-v0", preprocess="Grayscale(), Edges(dtype='float32')")
    assert env.unwrapped.preprocess_steps == (Grayscale(), Edges("float32"))
    with pytest.raises(ValueError, match="'Crop' is already registered"):
        preprocess.register_step(type("Crop", (Edges,), {}))
    with pytest.raises(TypeError, match="subclass"):
        preprocess.register_step(Edges())


STEP_ARGUMENTS = {"Subsample": "2", "Resize": "9, 7", "ChannelOrder": "'first'"}


@pytest.mark.parametrize("name", preprocess.get_step_names())
def test_each_registered_step_meets_the_contract(name):
    env = gym.make("PixelcopterPixels-v0", preprocess=f"{name}({STEP_ARGUMENTS.get(name, '')})")
    (step,) = env.unwrapped.preprocess_steps
    results = collect_rollout(env, sample_actions(0, 60), seed=0)
    assert all(result[0] in env.observation_space for result in results)
    for other in (gym.make("PixelcopterPixels-v0", preprocess=repr(step)), pickle.loads(pickle.dumps(env))):
        assert_same(collect_rollout(other, sample_actions(0, 60), seed=0), results)


@pytest.mark.parametrize("distance", [0, 16, 31])
def test_stack_is_correct_at_any_buffer_alignment(distance):
    frames = np.random.default_rng(0).integers(256, size=(1, 2500), dtype=np.uint8)
    memory = np.zeros(8192, np.uint8)
    start = (frames.ctypes.data + distance - memory.ctypes.data) % 4096
    ring_buffer = memory[start : start + 2500].reshape(1, 1, 2500)
    zero = np.zeros(1, np.int64)
    assert_same(preprocess.Stack(1)(frames, zero, np.ones(1, np.uint8), (ring_buffer, zero.copy())), frames[None])
    assert memory.sum() == frames.sum()


@pytest.mark.parametrize("steps", ["Stack(4)", "ChannelOrder('first'), Stack(4)"])
@pytest.mark.parametrize("order", ["first", "last"])
def test_channel_order_merges_a_stack_of_color_frames(steps, order):
    env = gym.make("PixelcopterPixels-v0", preprocess=f"{steps}, ChannelOrder({order!r})")
    frames = [result[0] for result in collect_rollout(gym.make("PixelcopterPixels-v0"), [0] * 3, seed=0)]
    expected = np.concatenate(frames, 2)  # as SB3's VecFrameStack
    expected = expected.transpose(2, 0, 1) if order == "first" else expected
    assert_same(collect_rollout(env, [0] * 3, seed=0)[-1][0], expected)
    assert env.observation_space == gym.spaces.Box(0, 255, expected.shape, np.uint8)
