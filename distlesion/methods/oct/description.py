"""Writes the methods section of an OCT run's report, and lists how the run differs from the paper."""

from collections.abc import Mapping
from typing import Any

from distlesion.core.words import counted, listed
from distlesion.data.titles import Titles
from distlesion.methods.oct.classifier import GAIN, PATIENCE
from distlesion.methods.oct.model import OctModel
from distlesion.methods.oct.settings import OctRecipe
from distlesion.reporting.description import (
    Deviations,
    describe_augmentation,
    describe_data,
    describe_epoch,
    describe_optimiser,
    describe_schedule,
    describe_scoring,
    setting_values,
)
from distlesion.settings.networks import AugmentConfig
from distlesion.settings.recipes import build_recipe, read_recipe

PAPER = "the study of skin OCT with a multitask U-Net, eight features, XGBoost and SHAP"
_AUGMENTS = ("flips", "zoom", "shear", "brightness", "contrast")  # the U-Net ignores the others


def describe_methods(model: OctModel, metrics: Mapping[str, Any], by_patient: bool) -> list[str]:
    """Paragraphs on the data, the features and the classifier. `by_patient`: no patient spans the split."""
    paragraphs = (
        _data(metrics, by_patient),
        (_unet(model, metrics) if model.working_pitch else []) + _features(model, metrics["titles"]),
        _classifier(model, metrics),
    )
    return [" ".join(filter(None, sentences)) for sentences in paragraphs]


def _data(metrics: Mapping[str, Any], by_patient: bool) -> list[str]:
    run = metrics["run"]
    counts = {part: sum(own.values()) for part, own in run["counts"].items()}
    parts = listed([f"{count:,} {part.replace('train', 'training')}" for part, count in counts.items()])
    split = {
        "supplied": "The split came with the data, and its training scans gave any part that it lacked:",
        "paper": "Validation and test scans were drawn from groups with one scan, which gave",
    }.get(run["protocol"], "A random split, stratified by class and with each group whole, gave")
    grouping = f"grouped by {'patient' if by_patient else 'patient where known'}"
    return [
        describe_data(metrics, sum(counts.values()), "scan", grouping),
        f"{split} {parts} scans.",
        f"The training scans formed {run['folds']} folds." if run["protocol"] == "kfold" else "",
        "" if by_patient else "A patient may be on both sides of the split.",
    ]


def _unet(model: OctModel, metrics: Mapping[str, Any]) -> list[str]:
    config, run, kfold = model.config, metrics["run"], metrics["run"]["protocol"] == "kfold"
    unet, train, titles = config.oct.unet, config.train, metrics["titles"]
    dice = {part: own["dice"] for part, own in metrics["segmentation"].items()}
    taught = [
        f"{titles.name(name)} ({own['scans']:,})"
        for name, own in dice["validation" if kfold else "train"].items()
    ]
    used = AugmentConfig(quarter_turns=False, **{name: getattr(config.augment, name) for name in _AUGMENTS})
    assert model.working_pitch
    length = "original pixels" if config.oct.unit == "pixel" else "\N{MICRO SIGN}m"
    return [
        f"Scans were resampled to {model.working_pitch.axial:g} {length} per pixel axially and "
        f"{model.working_pitch.lateral:g} laterally, and segmented whole.",
        f"The run trained {counted(len(run['networks']), 'U-Net')} from random weights, with "
        f"{'all structures in one network' if unet.multitask else 'a network for each structure'}, "
        f"{unet.depth} down-samplings and {unet.width} channels at the first level.",
        f"The structures, with the training scans annotated for each, were {listed(taught)}.",
        f"Supervision was also at half size for {listed(list(map(titles.name, unet.half_size)))}."
        if unet.half_size
        else "",
        f"Training ran for {counted(train.epochs, 'epoch')} in batches of {train.batch_size} random crops of "
        f"{unet.crop_height}x{unet.crop_width} px, in "
        f"{listed(sorted({own['precision'] for own in run['networks'].values()}))}, with seed {config.seed}.",
        f"An epoch drew {describe_epoch(config)}.",
        f"The optimiser was {describe_optimiser(config)}.",
        f"The learning rate was {train.lr:g}, {describe_schedule(config)}.",
        "The loss was cross-entropy plus Dice, over the annotated pixels.",
        f"Augmentation was {describe_augmentation(used, 'sideways flips')}.",
        f"The saved epoch was {'the last' if train.keep == 'last' else 'that of the best validation Dice'}.",
        "No validation scan was annotated, so the learning curves are all of training scans."
        if not any(own["scans"] for own in dice["validation"].values())
        else "",
        "A training scan was segmented by the fold that held it out, and a test scan by the folds' mean."
        if kfold
        else "",
    ]


def _features(model: OctModel, titles: Titles) -> list[str]:
    oct = model.config.oct
    names = [titles.measurement(name, unit) for name, unit in oct.units.items()]
    features = f"{counted(len(names), 'feature')}: {listed(names)}"
    if oct.start == "features":
        return [f"A table gave {features}."]
    return [f"The {'predicted' if model.working_pitch else 'supplied'} masks gave {features}."]


def _classifier(model: OctModel, metrics: Mapping[str, Any]) -> list[str]:
    config, boost = model.config, model.config.oct.boost
    folds = len(next(iter(metrics["shap"]["features"].values()))["fold_ranks"])
    fitted = "fitted by xgboost-ray" if config.compute.ray else "fitted"
    return [
        f"XGBoost was {fitted} to all scans outside the test set, with "
        f"trees of depth {boost.depth}, a learning rate of {boost.lr:g}, an L2 penalty of {boost.l2:g}, "
        f"a least child weight of {boost.min_child_weight:g}, {boost.column_share:.0%} of the features for "
        f"each tree, and seed {config.seed}.",
        "Classes were weighted equally, and a group's scans together by the square root of their number.",
        f"It had {counted(metrics['rounds'], 'round')}, chosen on {counted(folds, 'fold')} of groups: "
        f"boosting ended when {PATIENCE} more lowered the held-out loss by under {GAIN:.0%}, "
        f"or at {boost.max_rounds:,}.",
        f"Each other class also had such a model against {metrics['titles'].label(model.normal)} alone."
        if model.versus
        else "",
        "Explanations are TreeSHAP values.",
        *describe_scoring(metrics["test"]),
    ]


def find_deviations(model: OctModel) -> Deviations:
    """How the stages that ran differ from the paper."""
    config, oct, paper = model.config, model.config.oct, build_recipe(OctRecipe, read_recipe("oct"))
    trained, measured = bool(model.working_pitch), set() if oct.start == "features" else oct.measured
    kinds = {oct.structures[name] for name in measured}
    choices = {
        "The paper's scans are not these, so the scores are not comparable.": True,
        "The paper measures the masks that its U-Net draws; this run trained none.": not trained,
        "The paper gives no widths or loss for its U-Net. Here batches mix the annotated subsets, which it "
        "visits in turn, crops are mostly placed over a structure, and grey levels are stretched.": trained,
        'Its "deep feature sharing" is read as one decoder under 1x1 heads.': trained and oct.unet.multitask,
        'Its "deep sharing" is read as supervision at two scales.': trained and oct.unet.half_size,
        "The learning rate falls more than once, where the paper's falls once.": trained
        and config.train.schedule == "step"
        and config.train.epochs > 2 * config.train.step_epochs,
        "Undulation is divided by the border's width, and its pixel steps are smoothed away.": measured
        and any(oct.definition(name)[1].endswith("undulation") for name in oct.features),
        "Stray pieces of a layer are dropped.": "layer" in kinds,
        "Touching cells are split, unless their mask numbers them.": "cells" in kinds and oct.split_cells,
        "Cells that the scan's edge cuts have no size.": "cells" in kinds,
        "The paper gives no XGBoost settings, and has no model for all classes.": True,
    }
    used = ["oct.start", "oct.features", "oct.boost."]
    if measured:
        used += ["oct.structures", "oct.split_cells"]
    if trained:
        used += ["oct.unet.", "oct.min_pixels", "train.", *(f"augment.{name}" for name in _AUGMENTS)]
    ours, theirs = (setting_values([own], tuple(used)) for own in (config, paper))
    settings = {key: (own, theirs[key]) for key, own in ours.items() if set(own) != set(theirs[key])}
    return Deviations("oct", PAPER, [choice for choice, holds in choices.items() if holds], settings)
