"""The conformance check of a game."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from flappy_gym import validation
from flappy_gym.games import GameSpec
from flappy_gym.games.registry import MAX_EPISODE_STEPS
from flappy_gym.heuristics import Adviser
from flappy_gym.preprocess import Binarise
from flappy_gym.rendering.atlas import load_sprite_sheet
from flappy_gym.vector import GameVectorEnv

_ENV_COUNT = 32
_FRAME_INTERVAL = 25
_NOT_REPEATABLE = (
    "one course and the same actions gave different episodes: reset must set every field, "
    "and random numbers must come from uniform(s['course'], ...)"
)


def check_game(spec: GameSpec, *, steps: int = 500, **options: int | range) -> None:
    """Play a game, registered or not, with random actions, and check that it meets the contract of `GameSpec`.

    Args:
        spec: The game.
        steps: The number of steps to play in each of 32 envs.
        **options: Values for the game's options. By default it is checked at their defaults.

    Raises:
        AssertionError: If the game breaks the contract. The message says how.
        IndexError: If a rule or a draw list indexes out of bounds.
    """
    steps = validation.validate_int("steps", steps, 1)
    rng, shape = np.random.default_rng(0), (steps, _ENV_COUNT)
    is_nonzero = rng.random(shape) < np.linspace(0, 1, _ENV_COUNT) ** 2
    actions = is_nonzero * rng.integers(1, len(spec.actions), shape)
    _check_rules(spec, actions, options)
    if spec.build_draw_list:
        _check_frames(spec, actions, options)


def _require(condition: object, spec: GameSpec, message: str) -> None:
    if not condition:
        raise AssertionError(f"{spec.name}: {message}")


def _check_rules(spec: GameSpec, actions: np.ndarray, options: Mapping[str, Any]) -> None:
    # The second env has played other episodes before, which must leave no trace.
    kwargs = {"max_episode_steps": -1, **options}
    envs, used_envs = (GameVectorEnv(spec, False, _ENV_COUNT, **kwargs) for _ in range(2))
    used_envs.reset(seed=_ENV_COUNT)
    for row in actions[:100, ::-1]:
        used_envs.step(row)
    states = envs.reset(seed=0)[0]
    _check_states(spec, envs, states)
    is_repeatable, terminated_count = np.array_equal(states, used_envs.reset(seed=0)[0]), 0
    for row in actions:
        states, rewards, terminated, _, info = envs.step(row)
        _check_states(spec, envs, states)
        _require(spec.can_win or not envs.core.engine.wins.any(), spec, "tick must set s['won'] by that name")
        *used_results, _, used_info = used_envs.step(row)
        is_repeatable &= all(map(np.array_equal, (states, rewards, terminated), used_results, strict=True))
        _require(is_repeatable and np.array_equal(info["score"], used_info["score"]), spec, _NOT_REPEATABLE)
        terminated_count += terminated.sum()
    for row in np.resize(actions, (MAX_EPISODE_STEPS, _ENV_COUNT)):  # a match can outlast `steps`
        if not terminated_count:
            terminated_count += envs.step(row)[2].sum()
    _require(terminated_count, spec, f"no episode terminated in {MAX_EPISODE_STEPS} steps: tick must set s['dead']")
    _require_no_mutation(envs, lambda: Adviser(envs, "planner")(np.arange(2)), "heuristic_action")
    if spec.heuristic_action:
        _require_no_mutation(envs, Adviser(envs, "steer"), "heuristic_action")


def _check_states(spec: GameSpec, envs: GameVectorEnv, states: np.ndarray) -> None:
    space = envs.core.pipeline.space
    for name, values, low, high in zip(spec.state_names, states.T, space.low, space.high, strict=True):
        outside = values[~((low <= values) & (values <= high))]
        _require(not outside.size, spec, f"{name} is {outside[:1]}, outside its bounds {low} to {high}")
    try:
        envs.restore(envs.snapshot())
    except ValueError as error:
        raise AssertionError(f"{spec.name}: validate_records rejects a reachable state: {error}") from None


def _require_no_mutation(envs: GameVectorEnv, function: Callable[[], object], rule_name: str) -> None:
    expected = envs.snapshot()
    function()
    is_unchanged = all(array.tobytes() == expected[name].tobytes() for name, array in envs.snapshot().items())
    _require(is_unchanged, envs.game, f"{rule_name} must not modify the record")


def _check_frames(spec: GameSpec, actions: np.ndarray, options: Mapping[str, Any]) -> None:
    for theme in spec.themes:
        envs = GameVectorEnv(spec, False, _ENV_COUNT, theme=theme, render_mode="rgb_array", **options)
        envs.reset(seed=0)
        for step, row in enumerate(actions):
            if step % _FRAME_INTERVAL == 0:
                _require_no_mutation(envs, envs.render, "build_draw_list")
            envs.step(row)
    properties = spec.get_properties(options)
    if spec.palette:
        is_foreground = Binarise(palette=spec.palette)(np.stack(load_sprite_sheet(properties).backgrounds))
        _require(not is_foreground.any(), spec, "palette classifies colors of a background as foreground")
    for name in properties.pipelines:
        observations = GameVectorEnv(spec, True, 2, preprocess=name, **options).reset(seed=0)[0]
        _require(np.ptp(observations), spec, f"pipeline {name!r} turns the first frame into a constant image")
