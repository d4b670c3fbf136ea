"""The settings of the networks: which there are, and how they train."""

from dataclasses import dataclass
from functools import partial

from distlesion.core.errors import UserError
from distlesion.settings.fields import Changes, Idle, setting

HEADS = ("plain", "channel", "se", "soft", "linear")

# Shorthands for `setting`, each with the rules that a group of settings shares.
_own = partial(setting, per_backbone=True)
_learning = partial(_own, searchable=True)
_drawing = partial(_learning, batches=True)
_augmenting = partial(_drawing, augments=True)
_head = partial(_learning, idle=Idle("on a linear head", lambda config: config.grid.heads == ["linear"]))
_epoch_bound = partial(
    _drawing, idle=Idle("while train.epoch_size is set", lambda config: config.train.epoch_size is not None)
)
_segmenter = partial(setting, changes=Changes.NETWORKS | Changes.SEGMENTER)
_cutting = partial(
    setting,
    batches=True,
    decodes=True,
    searchable=True,
    idle=Idle("unless segment.enabled is true", lambda config: not config.segment.enabled),
)
_metadata = partial(setting, changes=Changes.METADATA)


def _unless_schedule(name: str) -> Idle:
    return Idle(f"unless train.schedule is {name}", lambda config: config.train.schedule != name)


@dataclass
class GridConfig:
    backbones: list[str] = setting(
        ["regnety_002"],
        "Any timm names, with or without a weights tag; `hf-hub:` names; or folders",
        names_backbones=True,
    )
    heads: list[str] = _own(list(HEADS[:4]), "The heads that each backbone gets", choices=HEADS)
    share_trunk: bool = _own(False, "One backbone feeds all its heads. Faster, and not the paper's method")
    head_width: int = _head(128, "Filters in a head's first block. Its other layers scale with it", 8, 1024)
    shortcut: bool = _head(
        False, "Add each head, starting at zero, to a linear classifier. Helps short schedules"
    )
    pretrained: bool = setting(
        True, "`false` starts from random weights. On the command line it also lifts `train.freeze`"
    )
    weights: str | None = setting(None, "A folder of pretrained weights, in place of the hub")
    sources: dict[str, dict[str, str]] = setting(
        {},
        "A run fills this in with the source and the layout of each `hf-hub:` name and folder",
        changes=Changes.NOTHING,
        private=True,
    )


@dataclass
class AugmentConfig:
    flips: bool = _augmenting(True, "Mirror images at random")
    quarter_turns: bool = _augmenting(True, "With flips, also turn them by quarters")
    rotate: float = _augmenting(0.0, "Rotate by up to so many degrees, repeating the edge", 0, 180)
    shift: float = _augmenting(0.0, "Shift by up to this share", 0, 0.5)
    zoom: float = _augmenting(0.0, "Zoom by up to this share", 0, 0.5)
    brightness: float = _augmenting(0.0, "Change the brightness by up to this share", 0, 1)
    contrast: float = _augmenting(0.0, "Change the contrast by up to this share", 0, 1)
    tint: float = _augmenting(0.0, "Scale each colour channel by up to this share", 0, 0.5)
    shear: float = _augmenting(0.0, "Shear by up to so many degrees", 0, 45)
    min_area: float = _augmenting(
        1.0, "Below 1, take a random crop of at least this share of the area", 0.05, 1
    )
    cutout: int = _augmenting(0, "The side of one black square, in pixels", 0)
    chance: float = _augmenting(1.0, "How often each change of shape, and the cutout, is applied", 0, 1)
    colour_chance: float = _augmenting(1.0, "How often each change of colour is applied", 0, 1)


@dataclass
class TrainConfig:
    epochs: int = _learning(10, "How many epochs a network trains", 1)
    epoch_size: int | None = _drawing(None, "Images drawn in an epoch. By default, as many as there are", 2)
    min_epoch_size: int = _epoch_bound(
        0, "A lower bound on that default, so that a small set gets enough steps", 0
    )
    max_epoch_size: int | None = _epoch_bound(
        None, "An upper bound on it, so that a large set ends in time", 2
    )
    batch_size: int = _drawing(32, "Images in a step, over all workers of a network", 2)
    balance: float = _drawing(
        0.5, "Classes are drawn by count^(1 - balance): 0 as found, 1 equally", 0, 1, balances=True
    )
    downsample: bool = _drawing(
        False, "Each class keeps only as many training images as the rarest has", balances=True
    )
    class_weights: float = _learning(
        0.0,
        "The loss weighs a class by how often it is drawn, to the power of minus this",
        0,
        1,
        balances=True,
    )
    logit_adjust: float = _learning(
        1.0,
        "At 1 the probabilities are those of equally common classes, and at 0 of the classes as drawn. "
        "Above 1 favours rare classes further",
        0,
        3,
        balances=True,
    )
    label_smoothing: float = _learning(0.0, "The share of each label that is spread over all classes", 0, 0.5)
    lr: float = _learning(0.001, "AdamW's learning rate", 1e-8)
    trunk_lr: float | None = _learning(
        None,
        "The backbone's rate as a share of `train.lr`. By default 1 for a CNN with batch norm or random "
        "weights, 0.2 for another CNN, and 0.05 for a transformer",
        0,
        10,
    )
    weight_decay: float = _learning(0.0, "AdamW's weight decay. Biases and norms do not decay", 0, 10)
    l2: float = _learning(0.0, "An L2 penalty in the loss, in place of weight decay", 0, 1)
    schedule: str = _learning(
        "cosine",
        "`cosine` warms up for a tenth of the steps. `plateau` and `step` divide the rate by 10",
        choices=("cosine", "plateau", "step", "constant"),
    )
    patience: int = _learning(
        25, "Epochs without a lower validation loss that make a plateau", 1, idle=_unless_schedule("plateau")
    )
    step_epochs: int = _learning(10, "Epochs between the steps of `step`", 1, idle=_unless_schedule("step"))
    freeze: int = _learning(0, "How many of the backbone's first stages stay fixed. The stem is the first", 0)
    drop_patches: float = _learning(
        0.0,
        "The share of an image's patches that a vision transformer skips in training, to save time",
        0,
        0.9,
    )
    keep: str = _own(
        "last",
        "Which epoch's weights are kept: the last, or those with the best validation score",
        choices=("last", "best"),
        unfair="the best of several epochs always scores at least as well as the last",
    )
    precision: str = _learning(
        "auto",
        "`auto` is bf16 where the hardware has it. Final predictions are always float32",
        choices=("auto", "fp32", "bf16"),
    )
    workers: int = _own(
        1,
        "GPUs or CPU workers for each network. More than one uses DDP",
        1,
        batches=True,
        unfair="a trial has one device",
    )

    def check(self) -> None:
        if self.batch_size % self.workers or self.batch_size < 2 * self.workers:
            raise UserError(
                f"train.batch_size={self.batch_size} does not give each of train.workers={self.workers} "
                f"an equal share of 2 or more; use a multiple of {self.workers}, at least {2 * self.workers}."
            )
        if self.l2 and self.weight_decay:
            raise UserError(
                "train.l2 and train.weight_decay are two forms of one penalty; set one of them to 0."
            )


@dataclass
class SegmentConfig:
    enabled: bool = _segmenter(False, "Train an R2U-Net on the masks, and cut each image to its lesion")
    size: int = _segmenter(256, "The side of its input, in pixels", 32, 1024)
    width: int = _segmenter(64, "Its filters at full size", 4, 256)
    depth: int = _segmenter(4, "How often it halves the size and doubles the filters", 1, 6)
    epochs: int = _segmenter(30, "How many epochs it trains", 1)
    epoch_size: int | None = _segmenter(None, "Images in an epoch. By default, as many as have masks", 2)
    batch_size: int = _segmenter(16, "Images in a step", 2)
    lr: float = _segmenter(0.001, "Adam's learning rate, on a cosine schedule", 1e-8)
    margin: float = _cutting(
        0.15, "Added on each side of the cut, as a share of the lesion's longer side", 0, 2
    )
    blank: bool = _cutting(False, "Also blacken what lies outside the outline")


@dataclass
class MetadataConfig:
    fields: list[str] = setting([], "The patient fields that the model may see")
    epochs: int = _metadata(60, "How many epochs the metadata network trains", 1)
    batch_size: int = _metadata(64, "Rows in a step", 2)
    lr: float = _metadata(
        0.001, "Its learning rate. Its loss and sampling are the CNN's", 1e-8, per_backbone=True
    )
    schedule: str = _metadata(
        "step", "`step` divides the rate by 10 every 10 epochs", choices=("step", "cosine")
    )
    shortcut: bool = _metadata(False, "Add its output, starting at zero, to the CNN's. Helps short schedules")


@dataclass
class EnsembleConfig:
    statistic: str = setting(
        "table", "Chi2 of the confusion table, or of right and wrong answers", choices=("table", "accuracy")
    )
    views: int = _own(1, "How many flips, turns and crops of an image are averaged in its prediction", 1, 100)
