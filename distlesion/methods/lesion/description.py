"""The methods paragraph, written from the settings and the records of the networks that finished."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from distlesion.core.words import counted, listed
from distlesion.data.field_encoder import FieldEncoder
from distlesion.data.splits import split_seed
from distlesion.ensemble.trust import Trust
from distlesion.methods.lesion.settings import LesionConfig
from distlesion.methods.lesion.specs import ClassifierSpec
from distlesion.reporting.description import (
    describe_augmentation,
    describe_data,
    describe_epoch,
    describe_optimiser,
    describe_schedule,
    describe_scoring,
)
from distlesion.reporting.trust import describe_rule
from distlesion.reporting.wording import condition, setting_share

SHALLOW = {
    "svm": "SVMs on pixels",
    "forest": "random forests on pixels",
    "hybrid": "forests on a CNN's features",
}
MAX_NAMED = 12  # backbones
_STOPPED = "stopped at a loss that was not finite, and kept the best epoch before it."


def describe_methods(
    config: LesionConfig,
    specs: Sequence[ClassifierSpec],
    results: Mapping[str, Any],
    metrics: Mapping[str, Any],
) -> list[str]:
    """Paragraphs on the data, the networks, and the ensemble with its scoring."""
    paragraphs = (
        _data(config, specs, metrics),
        [_first_model(metrics), *_networks(config, specs, results, len(metrics["run"]["diverged"]))],
        _ensemble(config, metrics),
    )
    return [" ".join(filter(None, sentences)) for sentences in paragraphs]


def _span(values: Iterable[float], form: str = ",g") -> str:
    low, *_, high = sorted(values) * 2
    return f"{low:{form}}" if low == high else f"{low:{form}} to {high:{form}}"


def _by_backbone(specs: Sequence[ClassifierSpec], phrase: Callable[[LesionConfig], str]) -> str:
    """One phrase, or each with its backbones where they differ."""
    users: dict[str, dict[str, None]] = {}
    for spec in specs:
        users.setdefault(phrase(spec.config), {})[spec.backbone] = None
    if len(users) == 1:
        return next(iter(users))
    return "; ".join(f"{text} ({listed(list(names))})" for text, names in users.items())


def _data(config: LesionConfig, specs: Sequence[ClassifierSpec], metrics: Mapping[str, Any]) -> list[str]:
    run, data, segment = metrics["run"], config.data, config.segment
    train, held, test = (sum(run["counts"][part].values()) for part in ("train", "validation", "test"))
    parts = f"{train:,} training, {held:,} validation and {test:,} test images"
    split = {
        "grouped": f"A random split, stratified by class and with each group whole, gave {parts}.",
        "paper": f"Validation and test images were drawn from lesions with one image, which gave {parts}.",
        "supplied": "The split came with the data, and any part that it lacked was drawn from its training "
        f"images: {parts}.",
        "kfold": f"Of the images, {test:,} were held out for testing, and the other {held:,} formed "
        f"{run['folds']} folds, stratified by class and with each group whole.",
    }[run["protocol"]]
    steps = {
        "cropped of dark borders": data.crop_borders,
        "normalised by Shades of Grey": data.shades_of_grey,
        f"cut to the lesion that an R2U-Net outlined at {segment.size} px": segment.enabled,
        "blanked outside it": segment.enabled and segment.blank,
    }
    total = test + held + (0 if run["protocol"] == "kfold" else train)
    grouping = "grouped by lesion and patient where the data named them, and by duplicate pictures"
    return [
        describe_data(metrics, total, "image", grouping),
        f"The pictures were {run['image_kind']}." if run.get("image_kind") else "",
        split,
        "" if run["protocol"] == "supplied" else f"The split's seed was {split_seed(config)}.",
        f"Images were {listed(taken)}." if (taken := [step for step, used in steps.items() if used]) else "",
        _segmenter(config) if segment.enabled else "",
        f"Each image was {_by_backbone(specs, _input)}.",
    ]


def _first_model(metrics: Mapping[str, Any]) -> str:
    if not (first := metrics.get("adapted", {}).get("first")):
        return ""
    source = f" from {first['data']}" if first["data"] else ""
    return f"A first model, made from {counted(first['images'], 'image')}{source}, was adapted to this data."


def _segmenter(config: LesionConfig) -> str:
    segment = config.segment
    drawn = f" of {segment.epoch_size:,} images" if segment.epoch_size else ""
    return (
        f"The cut had a margin of {setting_share(segment.margin)}. The R2U-Net had {segment.width} filters "
        f"at full size and {counted(segment.depth, 'down-sampling')}, and trained on the masks "
        f"for {counted(segment.epochs, 'epoch')}{drawn}, in batches of {segment.batch_size} at a learning "
        f"rate of {segment.lr:g}."
    )


def _input(config: LesionConfig) -> str:
    data = config.data
    fit = "cropped to its central square and resized" if data.fit == "crop" else "resized whole"
    crop = f", from which a network saw a crop of {data.size} px, random in training and otherwise central"
    return f"{fit} to a square of {data.side} px{crop if data.side > data.size else ''}"


def _heads(config: LesionConfig, heads: Sequence[str]) -> str:
    grid = config.grid
    if list(heads) == ["linear"]:
        return "linear"
    shortcut = ", each added to a linear classifier" if grid.shortcut else ""
    return f"{listed(heads)}, with a width of {grid.head_width}{shortcut}"


def _metadata(config: LesionConfig, fields: Sequence[str], rates: str) -> str:
    own = config.metadata
    return (
        f"Each frozen network was then joined with the patient's {listed(fields)}. That stage trained for "
        f"{counted(own.epochs, 'epoch')} in batches of {own.batch_size}, at a learning rate of {rates} on a "
        f"{own.schedule} schedule" + (", and its output was added to the network's." if own.shortcut else ".")
    )


def _networks(
    config: LesionConfig, specs: Sequence[ClassifierSpec], results: Mapping[str, Any], stopped: int
) -> list[str]:
    backbones, trains = list(dict.fromkeys(s.backbone for s in specs)), [spec.config.train for spec in specs]
    named = backbones if len(backbones) <= MAX_NAMED else [*backbones[:3], f"{len(backbones) - 3} more"]
    records = [results[spec.name] for spec in specs]
    encoders = [FieldEncoder(**own["encoder"]) for own in records if own.get("encoder")]
    fields = sorted({name for encoder in encoders for name in encoder.names})
    conditions = [own.replace("-", " and ") for own in dict.fromkeys(spec.condition for spec in specs) if own]
    augmented = [spec for spec in specs if not spec.condition or spec.condition.endswith("augmented")]
    views = [spec.config.ensemble.views for spec in specs]
    rates, frozen = _by_backbone(specs, lambda own: f"{own.train.lr:g}"), _by_backbone(specs, _frozen)
    heads = {
        name: dict.fromkeys(
            head for spec in specs if spec.backbone == name for head in spec.config.grid.heads
        )
        for name in backbones
    }
    where = ", where used," if conditions else ""
    shared = any(len(spec.members) > 1 for spec in specs)
    balanced = any(own.startswith("balanced") for own in conditions)
    downsampled = not conditions and all(own.downsample for own in trains)
    changes = _by_backbone(augmented, lambda own: describe_augmentation(own.augment))
    if config.adapt.light:
        return [f"No network was trained. The first model's networks, on {listed(named)}, were kept."]
    start = (
        "the first model's" if config.adapt.model else "pretrained" if config.grid.pretrained else "random"
    )
    return [
        f"The run trained {counted(len(specs), 'network')} on {listed(named)}, from {start} weights.",
        f"The heads were {_by_backbone(specs, lambda own: _heads(own, list(heads[own.grid.backbones[0]])))}.",
        "Where a backbone has several heads, they shared its trunk." if shared else "",
        f"Networks were trained under these conditions: {'; '.join(conditions)}." if conditions else "",
        f"Training ran for {_by_backbone(specs, _length)}, in "
        f"{listed(sorted({own['tuning']['precision'] for own in records}))}, with seed {config.seed}.",
        f"An epoch drew {_by_backbone(specs, describe_epoch)}.",
        f"The optimiser was {_by_backbone(specs, describe_optimiser)}.",
        f"The learning rate was {rates}, {_by_backbone(specs, describe_schedule)}.",
        f"A backbone kept {frozen} fixed." if any(own.freeze for own in trains) else "",
        f"Training skipped {_by_backbone(specs, _dropped)}."
        if any(own.drop_patches for own in trains)
        else "",
        f"Classes were drawn {_by_backbone(specs, _sampling)}.",
        "Balanced means that each class was cut to the size of the rarest." if balanced else "",
        "Each class was first cut to the size of the rarest." if downsampled else "",
        f"The loss was {_by_backbone(specs, _loss)}.",
        f"Augmentation{where} was {changes}." if augmented else "",
        f"The saved epoch was {_by_backbone(specs, _kept)}.",
        f"{counted(stopped, 'network')} {_STOPPED}" if stopped else "",
        _metadata(config, fields, _span(spec.config.metadata.lr for spec in specs)) if fields else "",
        f"A prediction is the mean of {_span(views)} views." if max(views) > 1 else "",
    ]


def _length(config: LesionConfig) -> str:
    return f"{counted(config.train.epochs, 'epoch')} in batches of {config.train.batch_size:,}"


def _frozen(config: LesionConfig) -> str:
    return f"its first {counted(config.train.freeze, 'stage')}" if config.train.freeze else "no stage"


def _dropped(config: LesionConfig) -> str:
    share = config.train.drop_patches
    return f"a random {share:.0%} of each image's patches" if share else "no part of an image"


def _sampling(config: LesionConfig) -> str:
    balance = config.train.balance
    partly = f"in proportion to their size to the power {1 - balance:g}"
    return "equally often" if balance == 1 else partly if balance else "in proportion to their size"


def _loss(config: LesionConfig) -> str:
    train = config.train
    terms = {
        "class weights to the power": train.class_weights,
        "a logit adjustment of": train.logit_adjust,
        "label smoothing of": train.label_smoothing,
        "an L2 penalty of": train.l2,
    }
    used = [f"{name} {value:g}" for name, value in terms.items() if value]
    return f"cross-entropy with {listed(used)}" if used else "cross-entropy"


def _kept(config: LesionConfig) -> str:
    return "the last" if config.train.keep == "last" else "that with the best validation balanced accuracy"


def _ensemble(config: LesionConfig, metrics: Mapping[str, Any]) -> list[str]:
    run, trust = metrics["run"], metrics["trust"]
    members = sum(not own["failed"] for own in metrics["members"].values())
    kfold, failed = run["protocol"] == "kfold", len(run["failed"]) + len(metrics["members"]) - members
    rows = "out-of-fold" if kfold else "validation"
    statistic = "the confusion table" if config.ensemble.statistic == "table" else "right and wrong answers"
    layers = f"The {members} members were averaged in four layers, weighted by the Chi2 of {statistic}."
    fitted = ["the members' weights"] if members > 1 else []
    fitted += [f"a temperature of {trust['temperature']:.2f}"]
    fitted += ["the rule for referral"] if metrics["test"]["referral"] else []
    rule = Trust(**{key: value for key, value in trust.items() if key != "settings"})

    groups = (condition(own, "or", metrics["titles"]) for own in (rule.watched, rule.others) if own)
    aims = "for " + ", and another for ".join(groups)
    kinds = {result["kind"] for result in metrics.get("study", {}).get("results", [])}
    shallow = [title for kind, title in SHALLOW.items() if kind in kinds]
    explained = metrics.get("heat", {}).get("images", 0)
    return [
        f"{counted(failed, 'model')} failed and had no part in the results." if failed else "",
        "A member's prediction for a test image is the mean over its folds." if kfold else "",
        layers if members > 1 else "",
        "Each lesion was scored once, by the mean over its images." if rule.per == "lesion" else "",
        f"Only {rows} {rule.per}s were used to fit {listed(fitted)}.",
        describe_rule(rule, metrics["classes"], titles=metrics["titles"]),
        f"One threshold aimed at a sensitivity of {setting_share(config.refer.sensitivity)} {aims}."
        if rule.fitted
        else "",
        f"For comparison, the run also fitted {listed(shallow)}." if shallow else "",
        f"Grad-CAM maps were made for a sample of {counted(explained, 'test image')}." if explained else "",
        *describe_scoring(metrics["test"], "Differences are taken on the same draws."),
    ]
