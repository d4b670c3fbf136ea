"""The task of a classifier: its loss, what is measured after each epoch, and its saved predictions."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from distlesion.core.errors import UserError
from distlesion.data.batches import Batches
from distlesion.data.dataset import Dataset
from distlesion.data.field_encoder import FieldEncoder
from distlesion.data.splits import PARTS
from distlesion.methods.lesion.fusion import train_fusion
from distlesion.methods.lesion.losses import class_loss, class_scores
from distlesion.methods.lesion.specs import ClassifierSpec
from distlesion.models.architecture import Architecture
from distlesion.models.familiarity import Familiarity
from distlesion.models.network import Network, empty_network
from distlesion.models.traits import strangeness, traits_of, usual_ranges
from distlesion.models.weights import find_weights
from distlesion.runs.predictions import NO_METADATA, ONE_VIEW, write_predictions
from distlesion.settings.networks import HEADS
from distlesion.training import ranks
from distlesion.training.learner import Learner
from distlesion.training.sizes import Size, measure_sizes
from distlesion.training.task import Diverged, Loss, Task, faster_predictions, map_rows

_CLASSES = 8  # assumed when estimating cost, which hardly depends on the number of classes


class Classification(Task[ClassifierSpec]):
    def __init__(self, spec: ClassifierSpec, dataset: Dataset, device: torch.device) -> None:
        super().__init__(spec, dataset, device)
        split = dataset.split
        self.rows = {part: split.part(part, spec.fold) for part in PARTS}
        self.pixels = {part: dataset.pixels(spec.decoder, rows) for part, rows in self.rows.items()}
        self.labels = {part: split.labels(self.rows[part]) for part in ("train", "validation")}
        place = ranks.rank(), ranks.count()
        self.batches = Batches(
            self.pixels["train"], self.labels["train"], len(split.classes), spec.batch_settings, *place
        )
        self._validated: dict[str, np.ndarray] = {}  # each network's `_first_view` after its last epoch

    @classmethod
    def sizes(cls, spec: ClassifierSpec) -> list[Size]:
        architecture = replace(Architecture.of(spec.config, _CLASSES), heads=HEADS)
        sizes = _trace(architecture, spec.train.freeze, spec.train.drop_patches)
        return [sizes[part] for part in ("trunk", *spec.config.grid.heads)]

    def create_network(self, spec: ClassifierSpec) -> Network:
        config = spec.config
        own = config.grid.sources.get(spec.backbone)
        weights = find_weights(spec.backbone, config.grid.weights, own=own) if spec.pretrained else None
        network = Network(Architecture.of(config, len(self.batches.shares)), weights)
        network.freeze(config.train.freeze)
        network.drop_patches(config.train.drop_patches)
        return network

    def create_loss(self, spec: ClassifierSpec) -> Loss:
        return class_loss(spec.config.train, self.batches.shares, self.device)

    def validate(self, network: Network) -> dict[str, float]:
        return self._score(network, self._first_view(network, "validation"))

    def measure(self, learner: Learner) -> dict[str, float]:
        """The last epoch is validated in float32, so that `finish` need not predict those rows again."""
        if learner.epoch + 1 < learner.train.epochs:
            return super().measure(learner)
        self._validated[learner.spec.name] = frozen = self._first_view(learner.network, "validation")
        return self._score(learner.network, frozen)

    def finish(self, learner: Learner) -> dict[str, Any]:
        """Trains any metadata network, then saves the predictions for the validation and test rows.

        They are made in float32 from the kept weights, so that `predict` reproduces them.
        """
        network, config = learner.network, learner.spec.config
        fields = {part: [self.dataset.sources[row.image].fields for row in self.rows[part]] for part in PARTS}
        encoder, facts = FieldEncoder.fit(fields["train"]) if any(fields["train"]) else None, {}
        validated = self._validated.pop(learner.spec.name, None)
        if validated is None or learner.kept_epoch < learner.train.epochs:
            validated = self._first_view(network, "validation")
        if encoder:
            with learner.autocast():
                inputs = {"train": self._first_view(network, "train"), "validation": validated}
            history = train_fusion(learner, encoder, inputs, fields, self.labels)
            facts = {"encoder": asdict(encoder), "metadata_history": history}
        variants = [ONE_VIEW] * (config.ensemble.views > 1) + [NO_METADATA] * bool(encoder)

        def predict(part: str) -> np.ndarray:
            """A row for each image: its first view's features, its probabilities, and each variant's."""

            def function(images: Tensor, rows: range) -> Tensor:
                values = (
                    torch.from_numpy(encoder.values(fields[part][rows.start : rows.stop]))
                    if encoder
                    else None
                )
                known = [] if part == "test" else [torch.tensor(validated[rows], device=self.device)]
                views = range(len(known), config.ensemble.views)
                frozen = torch.stack([*known, *(network.frozen(images, view) for view in views)])
                fused = network.view_probabilities(frozen, values)
                others = {ONE_VIEW: fused[0], NO_METADATA: network.view_probabilities(frozen).mean(0)}
                answers = torch.cat([fused.mean(0), *(others[variant] for variant in variants)], 1)
                return torch.cat([frozen[0, :, : network.features], answers.flatten(1)], 1)

            return self._map(network, function, part)

        vectors, final = np.hsplit(
            np.concatenate([predict("validation"), predict("test")]), [network.features]
        )
        if not np.isfinite(final).all():
            raise Diverged("its predictions are not finite")
        ranges = usual_ranges(self._traits[: len(self.rows["validation"])])
        unfamiliarity = self._fit_familiarity(network, torch.from_numpy(vectors))
        unfamiliarity += strangeness(self._traits, ranges)
        if ranks.rank() == 0:
            images = [row.image for row in self.rows["validation"] + self.rows["test"]]
            final = final.reshape(len(images), -1, network.architecture.classes)
            write_predictions(
                learner.folder.predictions, images, config.grid.heads, final, variants, unfamiliarity
            )
        return facts | {"variants": variants, "familiarity": True, "ranges": ranges}

    def _map(self, network: Network, function: Callable[[Tensor, range], Tensor], part: str) -> np.ndarray:
        with faster_predictions(network, self.pixels[part], self.device):
            return np.concatenate(map_rows(function, self.pixels[part], self.device))

    def _first_view(self, network: Network, part: str) -> np.ndarray:
        """`Network.frozen` of each row."""
        return self._map(network, lambda images, _: network.frozen(images), part)

    def _score(self, network: Network, frozen: np.ndarray) -> dict[str, float]:
        probabilities = network.head_probabilities(torch.from_numpy(frozen))
        return class_scores(probabilities.numpy(), self.labels["validation"])

    @cached_property
    def _traits(self) -> np.ndarray:
        """Image statistics of the validation rows, then the test rows. A cohort computes them once."""
        parts = self.pixels["validation"], self.pixels["test"]
        return traits_of(pixels[row] for pixels in parts for row in range(len(pixels)))

    def _fit_familiarity(self, network: Network, vectors: Tensor) -> np.ndarray:
        """Fits the detector of unfamiliar images to the validation rows, and returns every row's score.

        `vectors` has the features of the validation rows, then those of the test rows.
        """
        groups = np.unique([row.group for row in self.rows["validation"]], return_inverse=True)[1]
        network.familiarity = familiarity = Familiarity(network.features, network.architecture.classes)
        labels = torch.from_numpy(self.labels["validation"])
        validation = familiarity.fit(vectors[: len(labels)], labels, torch.from_numpy(groups))
        return torch.cat([validation, *map(familiarity, vectors[len(labels) :].split(1024))]).numpy()


@cache
def _trace(architecture: Architecture, freeze: int, dropped: float) -> dict[str, Size]:
    side = architecture.size
    try:
        network = empty_network(architecture)
        network.freeze(freeze)
        network.drop_patches(dropped)
        sizes = measure_sizes(network, [network.trunk, *network.heads], (side, side, 3))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f"{architecture.backbone} does not run at data.size={side} ({str(error).partition(chr(10))[0]}); "
            "choose a size that it accepts, or another backbone."
        ) from error
    return dict(zip(("trunk", *architecture.heads), sizes, strict=True))
