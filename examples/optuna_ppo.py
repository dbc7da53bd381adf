"""Optuna tunes PPO's learning rate and discount, with pruning. Needs `pip install optuna`.

Usage: python examples/optuna_ppo.py [TRIALS] [STEPS]
"""

import sys

import optuna
from stable_baselines3.common.callbacks import BaseCallback

from flappy_agents import PRESETS, train

trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 12
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000
base = PRESETS["flappy-ppo"].replace(steps=steps, decay_steps=steps, eval_every=steps // 4, eval_ticks=2000)


class PruningCallback(BaseCallback):
    """Reports each evaluation of `eval_every` to a trial."""

    def __init__(self, trial):
        super().__init__()
        self.trial = trial

    def _on_rollout_start(self):
        if evaluation := self.locals["evaluation"]:
            self.trial.report(evaluation["score"], self.num_timesteps)
            if self.trial.should_prune():
                raise optuna.TrialPruned  # the run is saved, so it could be resumed

    def _on_step(self):
        return True


def run_trial(trial):
    config = base.replace(
        learning_rate=trial.suggest_float("learning_rate", 1e-5, 1e-2, log=True),
        gamma=trial.suggest_float("gamma", 0.8, 0.999),
    )
    summary = train(config, f"runs/optuna/trial-{trial.number}", callback=PruningCallback(trial), overwrite=True)
    return summary["score"]["mean"]


sampler, pruner = optuna.samplers.TPESampler(seed=0), optuna.pruners.MedianPruner(n_startup_trials=2)
study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
study.optimize(run_trial, trial_count)
pruned_count = len(study.get_trials(states=[optuna.trial.TrialState.PRUNED]))
print(f"best score: {study.best_value:.2f} with {study.best_params}; {pruned_count} trials pruned")
