"""Backbone names and their pretrained weights."""

import hashlib
from contextlib import suppress
from pathlib import Path

import filelock
import timm
from safetensors import SafetensorError, safe_open

from distlesion.core.errors import UserError, nearest
from distlesion.core.files import cache_folder, copy_file, remove_stale, write_text
from distlesion.core.mirror import absolute
from distlesion.models.sources import WEIGHTS, hub_file, source_file

# An entry of `grid.sources`: a backbone's `source` and `layout`, and any folder with a `copy` of its weights.
Own = dict[str, str]


class MissingWeights(UserError):
    """A backbone's pretrained weights cannot be found or used."""


def full_name(backbone: str) -> str:
    """The timm name with its weights tag. An untagged RegNet takes the original pycls weights."""
    backbone = timm.models.get_deprecated_models().get(backbone) or backbone
    architecture, _, tag = backbone.partition(".")
    if not timm.is_model(architecture):
        if Path(backbone).is_dir():
            raise UserError(f"grid.backbones: timm has no '{backbone}'; for that folder, write ./{backbone}.")
        raise UserError(f"grid.backbones: timm has no '{backbone}'; {nearest(backbone, timm.list_models())}")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and backbone not in tagged:
        raise UserError(f"grid.backbones: timm has no weights '{backbone}'; {nearest(backbone, tagged)}")
    if tag or not tagged:
        return backbone
    if (original := f"{architecture}.pycls_in1k") in tagged:
        return original
    return f"{architecture}.{timm.get_pretrained_cfg(architecture).tag}"  # type: ignore[union-attr]


def find_weights(
    backbone: str, folder: str | None = None, download: bool = True, own: Own | None = None
) -> Path:
    """The weights file: from `folder` if one is named, else from the hub's cache, else from the hub."""
    if own:
        path = _from_source(backbone, own, folder, download)
    elif folder:
        path = _from_folder(backbone, full_name(backbone), absolute(folder))
    else:
        path = _from_hub(full_name(backbone), download)
    try:
        with safe_open(path, "np"):
            return path.absolute()
    except SafetensorError as error:
        raise MissingWeights(f"{path} is not a whole safetensors file ({error}); fetch it again.") from None


def share_weights(backbone: str, folder: str | None, exchange: Path, own: Own | None = None) -> None:
    """Copy the driver's weights to shared storage, so that a cluster's nodes do not need the hub."""
    with (source := find_weights(backbone, folder, own=own)).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    if not (target := exchange / "weights" / digest).is_file():
        copy_file(source, target)
    write_text(exchange / "weights" / f"{backbone}.txt", digest)


def is_shared(backbone: str, exchange: Path) -> bool:
    return (exchange / "weights" / f"{backbone}.txt").is_file()


def shared_weights(backbone: str, exchange: Path) -> str:
    """Fetch what `share_weights` shared, once for each node, and return its folder for `find_weights`."""
    digest = (exchange / "weights" / f"{backbone}.txt").read_bytes().decode()
    cache = cache_folder("weights")
    with filelock.FileLock(cache / ".lock"):
        if not (path := cache / digest / f"{backbone}.safetensors").is_file():
            remove_stale(cache)
            copy_file(exchange / "weights" / digest, path)
    return str(path.parent)


def _from_source(backbone: str, own: Own, folder: str | None, download: bool) -> Path:
    for place in filter(None, (folder, own.get("copy"))):
        with suppress(MissingWeights):
            return _from_folder(backbone, backbone, absolute(place))
    if "source" not in own:
        raise MissingWeights(f"grid.sources does not say where {backbone} is; name that backbone's source.")
    try:
        return source_file(own["source"], WEIGHTS, download)
    except UserError as error:
        raise MissingWeights(str(error)) from error


def _from_folder(backbone: str, name: str, folder: Path) -> Path:
    for stem in (name, backbone):
        for path in (folder / f"{stem}.safetensors", folder / stem / WEIGHTS):
            if path.is_file():
                return path
    raise MissingWeights(f"grid.weights: {folder} has no weights for {backbone}; add {name}.safetensors.")


def _from_hub(name: str, download: bool) -> Path:
    remedy = (
        f"put {name}.safetensors in a folder and set grid.weights=FOLDER, "
        "or set grid.pretrained=false to start from random weights."
    )
    repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None)
    if not repository:
        raise MissingWeights(f"timm publishes no weights for {name}; {remedy}")
    try:
        return hub_file(repository, WEIGHTS, download)
    except Exception as error:  # the hub raises many unrelated types, and the remedy is the same
        raise MissingWeights(
            f"The weights of {name} are not cached and could not be fetched from huggingface.co/{repository} "
            f"({type(error).__name__}); connect to the hub, {remedy}"
        ) from error
