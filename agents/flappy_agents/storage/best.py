"""The best and the worst weights of a run."""

from collections.abc import Callable, Mapping
from typing import Any

from flappy_agents.storage.checkpoint import Arrays


class BestModelTracker:
    """Keeps the weights with the highest and the lowest training score until the next checkpoint writes them.

    Attributes:
        unsaved: The weights and metadata of "best" and "worst", where they are newer than their files.
    """

    def __init__(self) -> None:
        self._scores: dict[str, float] = {}
        self.unsaved: dict[str, tuple[Arrays, dict[str, Any]]] = {}

    @property
    def has_best_model(self) -> bool:
        """Whether any weights were scored."""
        return bool(self._scores)

    def update_best_and_worst(self, score: float, episode_count: int, get_weights: Callable[[], Arrays]) -> None:
        """Keep the current weights if `score` is the best or the worst so far. The later of equal scores wins."""
        signs = {"best": 1, "worst": -1}
        improved_names = [name for name in signs if signs[name] * (score - self._scores.get(name, score)) >= 0]
        if improved_names:
            self._scores |= dict.fromkeys(improved_names, score)
            self.unsaved |= dict.fromkeys(improved_names, (get_weights(), {"score": score, "games": episode_count}))

    def state_dict(self) -> dict[str, Any]:
        """Return the JSON values that a resume needs."""
        return {"extremes": dict(self._scores)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore `state_dict`."""
        self._scores = dict(state["extremes"])
