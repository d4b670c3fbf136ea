"""The first model, and what an adapted run takes from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from distlesion.core.errors import UserError
from distlesion.core.words import listed
from distlesion.data.dataset import digest_of
from distlesion.data.diagnoses import NO_DIAGNOSIS, challenge_class
from distlesion.inference.model import SavedModel, SavedNetwork
from distlesion.inference.torch_engine import load_network
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.methods.lesion.specs import ClassifierSpec
from distlesion.models.network import empty_network
from distlesion.reporting.sharing import recipe_title
from distlesion.runs.checksums import network_checksums, verify
from distlesion.runs.exports import model_folder
from distlesion.runs.folder import RunFolder, read_json, write_json
from distlesion.training.checkpoints import Tensors, save_tensors, to_host
from distlesion.workflow.resume import other_settings
from distlesion.workflow.sketches import inherit_learned


class FirstModel:
    def __init__(self, config: LesionConfig) -> None:
        assert config.adapt.model
        self.folder, self.light = model_folder(config.adapt.model), config.adapt.light
        self.model, self._per = SavedModel.load(self.folder), config.data.per

    @cached_property
    def digest(self) -> str:
        """It depends on the weights alone, so the model may move."""
        names = [saved.name for saved in self.model.networks]
        checksums = self.model.checksums or network_checksums(self.folder, names)
        return digest_of(sorted(checksums.items()))

    def read_metrics(self) -> dict[str, Any]:
        return read_json(self.folder.metrics) if self.folder.metrics.is_file() else {}

    def source(self) -> dict[str, Any]:
        """What a report and a model card say of it. That includes any model that it was adapted from."""
        facts, synthetic = self.folder.read_facts(), self.model.synthetic
        parts = ["train"] if facts.get("folds", 1) > 1 else ["train", "validation"]
        own: dict[str, Any] = {
            "recipe": recipe_title(facts.get("recipe", "")),
            "data": facts.get("data") or ("synthetic data" if synthetic else ""),
            "images": sum(sum(facts.get("counts", {}).get(part, {}).values()) for part in parts),
            "classes": self.model.classes,
            "synthetic": synthetic,
        }
        if earlier := self.read_metrics().get("adapted", {}).get("first"):
            own["data"] = " and then ".join(each["data"] or "other data" for each in (earlier, own))
            own |= {"recipe": earlier["recipe"], "images": earlier["images"] + own["images"]}
        return own

    def network_for(self, spec: ClassifierSpec) -> SavedNetwork:
        """Of several that fit, such as a member's folds, the one with most weight."""
        wanted = spec.backbone, tuple(spec.config.grid.heads)
        fitting = [
            n for n in self.model.networks if (n.architecture.backbone, n.architecture.heads) == wanted
        ]
        if not fitting:
            names = listed([saved.name for saved in self.model.networks])
            raise UserError(f"The first model has no network {spec.name}; keep to its own, {names}.")
        saved, own = max(fitting, key=lambda saved: sum(saved.weights)), spec.config
        shape = saved.architecture.size, saved.architecture.head_width, saved.architecture.shortcut
        if shape != (own.data.size, own.grid.head_width, own.grid.shortcut):
            raise UserError(
                "`adapt` cannot change data.size, grid.head_width or grid.shortcut; leave them out."
            )
        return saved

    def join(self, classes: Sequence[str]) -> dict[str, str]:
        """Maps each of these classes that the model knows to the model's name for it."""
        joined, left = dict[str, str](), list(self.model.classes)
        keys: tuple[Callable[[str], str], ...] = (str, str.casefold, _diagnosis)
        for key in keys:
            waiting = [name for name in classes if name not in joined]
            for name in waiting:
                alike = [[own for own in names if key(own) == key(name)] for names in (waiting, left)]
                if list(map(len, alike)) == [1, 1]:
                    left.remove(joined.setdefault(name, alike[1][0]))
        new = [name for name in classes if name not in joined]
        if self.light and new:
            raise UserError(
                f"adapt.light cannot teach the model {listed(new)}; leave that setting out, or use "
                f"data.label_map to rename or drop what is not one of {listed(self.model.classes)}."
            )
        return joined

    def describe(self, classes: Sequence[str]) -> list[str]:
        """What the run keeps of the model, in sentences for the user."""
        joined, model = self.join(classes), self.model
        parts = {
            "Classes that the model knows": [
                n if n == old else f"{n} (its {old})" for n, old in joined.items()
            ],
            "New classes": [name for name in classes if name not in joined],
            "Classes that it will no longer have": [n for n in model.classes if n not in joined.values()],
            "Its patient fields are used only if metadata.fields names them": model.fields,
        }
        notes = [f"{title}: {', '.join(names)}." for title, names in parts.items() if names]
        shapes = {(saved.architecture.backbone, saved.architecture.heads) for saved in model.networks}
        if len(shapes) < len(model.networks):
            notes.append("Of each member's folds or conditions, only one network is kept.")
        if model.segmenter:
            notes.append("Its segmenter is not kept.")
        if model.trust.per != self._per:
            notes.append(f"It answers by {model.trust.per}, and this run by {self._per}.")
        return notes

    def start(self, run: RunFolder, specs: Sequence[ClassifierSpec], classes: Sequence[str]) -> None:
        """Saves each waiting network's start values in the run, where every worker can read them."""
        verify(self.folder, self.model.checksums)
        write_json(run.origin, {"first_model": self.digest})
        inherit_learned(run, self.folder)
        for spec in specs:
            if not (folder := run.network(spec.name)).finished and not folder.checkpoint.is_file():
                save_tensors(folder.start, self._with_classes(self.network_for(spec), classes))

    def _with_classes(self, saved: SavedNetwork, classes: Sequence[str]) -> Tensors:
        """A known class keeps its output weights. A new one starts at the mean of those."""
        tensors = to_host(load_network(self.folder, saved, torch.device("cpu")).state_dict())
        count, joined = len(self.model.classes), self.join(classes)
        rows = [self.model.classes.index(joined[name]) if name in joined else count for name in classes]
        # A tensor has a row for each class if its shape changes with their number.
        bare = replace(saved.architecture, classes=count + 1, fields=0, familiarity=False)
        return {
            name: own if own.shape == other.shape else torch.cat([own, own.mean(0, keepdim=True)])[rows]
            for name, other in empty_network(bare).state_dict().items()
            for own in [tensors[name]]
        }


def open_first(config: LesionConfig, run: RunFolder, specs: Sequence[ClassifierSpec]) -> FirstModel | None:
    """The model that the run starts from, if any. Refuses another than the one that it began with."""
    first = FirstModel(config) if config.adapt.model else None
    began = read_json(run.origin).get("first_model") if run.origin.is_file() else None
    if run.has_work and began != (first and first.digest):
        raise other_settings(
            ["it began from " + ("a different trained model" if began else "no trained model")]
        )
    if first:
        for spec in specs:
            first.network_for(spec)
    return first


def _diagnosis(name: str) -> str:
    """`Melanoma` and `mel` give the same."""
    known = challenge_class(name)
    return known if known and known not in (NO_DIAGNOSIS, "UNK") else name
