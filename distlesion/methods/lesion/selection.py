"""What an export keeps of an ensemble, and how that scores, from the members' saved predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distlesion.ensemble.pruning import Pool, prune
from distlesion.ensemble.trust import Trust, fit_trust
from distlesion.inference.model import SavedModel
from distlesion.methods.lesion.members import Answers, MemberPredictions
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.methods.lesion.specs import ClassifierSpec, list_classifiers
from distlesion.reporting.intervals import Bootstrap, interval
from distlesion.runs.folder import RunFolder
from distlesion.runs.predictions import ONE_VIEW
from distlesion.training.costs import estimate
from distlesion.workflow.resume import saved_config


@dataclass(frozen=True)
class Selection:
    weights: np.ndarray  # of each member
    trust: Trust
    one_view: bool = False
    one_fold: bool = False


class Selector:
    def __init__(self, run: RunFolder, model: SavedModel) -> None:
        config, self._saved = saved_config(run, LesionConfig), {saved.name: saved for saved in model.networks}
        self._model, self.refer, split = model, config.refer, run.read_split()
        self._specs = [spec for spec in list_classifiers(config) if spec.name in self._saved]
        if sum(run.network(spec.name).finished for spec in self._specs) < len(self._saved):
            raise run.unfinished()
        self._first = [spec for spec in self._specs if spec.fold == self._specs[0].fold]
        self._members = MemberPredictions(self._specs, split, run)
        self._one_fold = MemberPredictions(self._first, split, run)
        weights = np.concatenate([self._saved[spec.name].weights for spec in self._first])
        self.whole = Selection(weights / weights.sum(), model.trust)

    def prune(self, tolerance: float) -> Selection:
        """Chooses on validation rows alone. It keeps one fold, as one fold predicted each of those rows."""
        labels, groups = self._members.labels["validation"], self._members.groups["validation"]
        trunks = np.array([index for index, spec in enumerate(self._first) for _ in spec.members])
        costs = np.array([_seconds_a_view(spec) for spec in self._first])
        views = [self._saved[spec.name].views for spec in self._first]
        pools = [Pool(self._members.read("validation"), self.whole.weights, trunks, costs * views)]
        if ONE_VIEW in self._members.variants:
            pools.append(Pool(self._members.read("validation", ONE_VIEW), self.whole.weights, trunks, costs))
        index, kept = prune(pools, labels, groups, tolerance)
        chosen = Selection(pools[index].shares(kept), Trust(), one_view=bool(index), one_fold=True)
        mean, unfamiliarity = self._answers(chosen, "validation")
        trust = fit_trust(mean, labels, self._model.classes, unfamiliarity, self.refer, per=self._members.per)
        return replace(chosen, trust=trust)

    def model(self, chosen: Selection) -> SavedModel:
        """The selection as a model of the run's own networks. A head that is left out has the weight 0."""
        specs = self._first if chosen.one_fold else self._specs
        shares = (chosen.weights * len(self._first) / len(specs)).tolist()
        weights, networks = dict(zip(self._members.members, shares, strict=True)), []
        for spec in specs:
            saved, own = self._saved[spec.name], [weights[member] for member in spec.members]
            if any(own):
                networks.append(replace(saved, weights=own, views=1 if chosen.one_view else saved.views))
        return replace(self._model, networks=networks, trust=chosen.trust)

    def scores(self, chosen: Selection) -> Mapping[str, Any]:
        """For validation and test rows, as in a run's metrics.json."""
        scores, members = {}, self._members
        for part, labels in members.labels.items():
            answers = self._answers(chosen, part)
            draws = Bootstrap(members.groups[part]).balanced_accuracy(answers[0].argmax(1), labels)
            scores[part] = members.score(answers, chosen.trust, part) | {"interval": interval(draws)}
        return scores

    def _answers(self, chosen: Selection, part: str) -> Answers:
        members = self._one_fold if chosen.one_fold and part == "test" else self._members
        return members.combine(chosen.weights, part, ONE_VIEW if chosen.one_view else "")


def _seconds_a_view(spec: ClassifierSpec) -> float:
    """The planner's estimate for a run of no epochs that predicts one image."""
    untrained = ClassifierSpec(replace(spec.config, train=replace(spec.config.train, epochs=0)))
    seconds = estimate(untrained, {"train": 0, "validation": 0, "test": 1}, gpu=False).seconds
    return seconds / spec.config.ensemble.views
