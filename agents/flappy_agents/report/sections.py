"""The page's figures."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flappy_agents import analysis
from flappy_agents.analysis import Run, figures
from flappy_agents.analysis.inputs import SAMPLE_TICK
from flappy_agents.inference.evaluation import evaluate
from flappy_agents.inference.loading import load
from flappy_agents.report.tables import Groups, RunningRewards
from flappy_agents.shallow.policy import ShallowPolicy
from flappy_agents.video import record_video
from flappy_gym.games import get_game

VIDEO_SECONDS = 10
QUICK_EPISODES, QUICK_TICKS = 20, 3000  # for a run without a final evaluation
CHECKPOINT_ORDER = ("initial", "worst", "best", "latest")
MAX_MAP_VALUES = 100_000  # in an observation. A map takes a forward pass for each pixel


class ReportFigure(NamedTuple):
    file_name: str
    title: str
    caption: str
    data: bytes


def draw_comparisons(groups: Groups) -> Iterator[ReportFigure]:
    curves = {name: [run.progress for run in runs] for name, runs in groups.items()}
    caption = (
        "Training episodes, with their exploration and advice. A thick line is the mean across seeds. "
        "Thin lines are the seeds, and five or more get a 95% interval instead."
    )
    if any(curve["seconds"].isna().any() for seeds in curves.values() for curve in seeds):
        caption += " Steps without a recorded wall time are missing from its panels."
    yield _to_png("learning-curves", "Learning curves", caption, figures.learning_curves(curves))
    curves = {name: [run.evaluations for run in runs if len(run.evaluations)] for name, runs in groups.items()}
    if curves := {name: seeds for name, seeds in curves.items() if seeds}:
        caption = "Greedy actions without advice, on courses that neither training nor the final evaluation plays."
        figure = figures.learning_curves(curves, "evaluation")
        yield _to_png("evaluation-curves", "Evaluations during training", caption, figure)


def draw_running_rewards(running_rewards: RunningRewards) -> list[ReportFigure]:
    if not running_rewards:
        return []
    figure = figures.running_rewards({name: list(curves.values()) for name, curves in running_rewards.items()})
    caption = "The thesis's curve, for REINFORCE runs: each seed in gray with its peak in red, and their mean."
    return [_to_png("running-reward", "Running reward", caption, figure)]


def draw_best_run(groups: Groups, run: Run) -> Iterator[ReportFigure]:
    if get_game(run.config.game).build_draw_list:
        with tempfile.TemporaryDirectory() as directory:
            record_video(run.path, path := Path(directory, "agent.gif"), VIDEO_SECONDS, checkpoint="best")
            yield ReportFigure(path.name, "Video", "The best checkpoint, on unseen courses.", path.read_bytes())
    yield from _draw_episodes(groups, run)
    yield from _draw_networks(run)


def _to_png(name: str, title: str, caption: str, figure: figures.Plot) -> ReportFigure:
    return ReportFigure(f"{name}.png", title, caption, figure.encode_png())


def _draw_episodes(groups: Groups, run: Run) -> Iterator[ReportFigure]:
    if not len(run.games):
        return
    name, runs = next((name, runs) for name, runs in groups.items() if run in runs)
    training = {name: [seed.games for seed in runs if len(seed.games)]}
    figure = figures.game_curves(training, _evaluate_random_baseline(run, run.config.env_kwargs), "training")
    caption = "Means over adjacent episodes, for all seeds of this run's configuration."
    yield _to_png("training-games", "Episodes in training", caption, figure)

    result = run.results
    if not result and run.has_checkpoint("latest"):
        result = evaluate(run.path, QUICK_EPISODES, QUICK_TICKS).summary()
    if result:
        env_kwargs = result["conditions"]["env_kwargs"]
        episodes = {run.name: [{"steps": result["steps"], "return": result["returns"]}]}
        figure = figures.game_curves(episodes, _evaluate_random_baseline(run, env_kwargs), "evaluation")
        caption = f"The latest checkpoint on unseen courses, truncated at {result['max_ticks']:,} ticks."
        yield _to_png("evaluation-games", "Episodes in evaluation", caption, figure)
    if actions := run.actions():
        caption = "Every episode's actions, truncated to the length of the shortest episode."
        figure = figures.exploration_curve(analysis.exploration(actions))
        yield _to_png("exploration", "Exploration", caption, figure)
    if "gradient_norm_1" in run.updates:
        yield _to_png("gradient-norms", "Gradient norms", "For each update.", figures.gradient_norms(run.updates))


def _evaluate_random_baseline(run: Run, env_kwargs: Mapping[str, Any]) -> dict[str, float]:
    kwargs = {name: value for name, value in env_kwargs.items() if name not in ("preprocess", "course")}
    result = evaluate("random", max_ticks=QUICK_TICKS, game=run.config.game, **kwargs)
    return {"steps": result.steps.mean(), "return": result.returns.mean()}


def _draw_networks(run: Run) -> Iterator[ReportFigure]:
    agents = {name: load(run.path, name) for name in CHECKPOINT_ORDER if run.has_checkpoint(name)}
    best = agents["best"]
    if run.config.observation == "pixels":
        stages = figures.stages(analysis.preprocessing_stages(best))
        yield _to_png("preprocessing", "Preprocessing", "One frame after each step.", stages)
        observation = analysis.game_observations(best, SAMPLE_TICK)[-1]
        for name, title, change, method in (
            ("saliency", "Saliency", "blurred", analysis.saliency),
            ("feature-map", "Feature maps", "negated", analysis.feature_map),
        ):
            if observation.size <= MAX_MAP_VALUES:
                scores = {checkpoint: method(agent, observation) for checkpoint, agent in agents.items()}
                caption = f"How much the actions' probabilities change when one pixel is {change}."
                yield _to_png(name, title, caption, figures.maps(observation, scores))
    if isinstance(best.policy, ShallowPolicy):
        observations = analysis.game_observations(best)
        quartiles = {}
        for name, agent in agents.items():
            dead_count = analysis.dead_neurons(agent, observations).sum()
            quartiles[f"{name}: {dead_count} dead"] = analysis.activation_quartiles(agent, observations)
        caption = "Over one episode of the planner's. A dead neuron is never above zero in it."
        yield _to_png("activations", "Hidden activations", caption, figures.activation_cdfs(quartiles))
        if best.policy.create_sparse_layer():
            grid = figures.weight_grid(analysis.neuron_weights(best))
            yield _to_png("weights", "Hidden neurons' weights", "A tile for each neuron.", grid)
