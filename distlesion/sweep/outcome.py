"""What a sweep found."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from distlesion.core.words import counted, percent, versus
from distlesion.data.splits import split_seed
from distlesion.settings.schema import Config
from distlesion.sweep.space import Space, Values, candidate, written
from distlesion.sweep.trials import Trial, ranked

if TYPE_CHECKING:
    import pandas as pd

OPTIMISTIC = (
    "The best of many validation scores is optimistic. Train best.yaml, and quote the score on its test rows."
)


@dataclass(frozen=True)
class Sweep:
    path: Path
    config: Config
    space: Space
    own: Values  # the recipe's values of the searched settings
    trials: list[Trial]
    importances: dict[str, float]
    synthetic: bool

    @property
    def best(self) -> Trial:
        return ranked(self.trials)[0]

    @property
    def best_config(self) -> Config:
        """It fixes the split's seed. With another, rows that chose the winner would become test rows."""
        config = candidate(self.config, self.best.values)
        return replace(config, split=replace(config.split, seed=split_seed(config)))

    @property
    def counts(self) -> str:
        states = ["failed" if trial.failure else trial.state for trial in self.trials]
        words = {"complete": "complete", "stopped": "stopped early", "failed": "failed"}
        found = ", ".join(f"{states.count(state)} {word}" for state, word in words.items() if state in states)
        short = "; the space has no more" if len(states) < self.config.tune.trials else ""
        return f"{counted(len(states), 'trial')}: {found}{short}"

    @property
    def verdict(self) -> str:
        best, first = self.best, self.trials[0]
        if best is first:
            return "No trial beat the recipe's own settings, so best.yaml keeps them."
        if best.score is None or first.score is None:
            return f"Trial {best.number} was best. The recipe's own settings failed: {first.failure}."
        ours, theirs = (float(percent(trial.score)[:-1]) / 100 for trial in (best, first))  # as shown
        lead = versus(ours - theirs or best.score - first.score)
        return f"Trial {best.number} was best, {lead} the recipe's own settings ({percent(first.score)})."

    def shown(self, trial: Trial, key: str) -> str:
        values = self.own | trial.values
        return written(values[key]) if key in values else "by backbone"

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each trial, with its validation score and the searched settings."""
        import pandas as pd

        facts = ("state", "score", "progress", "seconds")
        return pd.DataFrame(
            {"trial": trial.number} | {name: getattr(trial, name) for name in facts} | self.own | trial.values
            for trial in self.trials
        )

    def describe(self) -> str:
        synthetic = " on synthetic data" if self.synthetic else ""
        score = f"Validation balanced accuracy {percent(self.best.score)}{synthetic}. {self.verdict}"
        values = [f"  {key}={written(value)}" for key, value in self.best.values.items()]
        return "\n".join([f"{self.counts}.", score, *values, OPTIMISTIC])
