"""Backbones that timm does not list: a repository on the Hugging Face hub, or a folder in timm's layout.

Either holds config.json and model.safetensors. No other file is opened, so no pickle ever is.
"""

import hashlib
import json
import re
from pathlib import Path

import huggingface_hub
import timm

from distlesion.core.errors import UserError
from distlesion.core.mirror import absolute
from distlesion.core.storage import is_uri

HUB, FOLDER = "hf-hub:", "local-dir:"  # timm's prefixes. A folder needs none
CONFIG, WEIGHTS = "config.json", "model.safetensors"
# All that a network needs of timm's `pretrained_cfg`. Its other keys can name files and addresses.
CFG_KEYS = ("mean", "std", "input_size", "fixed_input_size", "num_classes", "first_conv", "classifier")

# timm's `architecture`, `model_args` and `pretrained_cfg`. As JSON, since a recipe's values have no types.
Layout = str


def is_source(backbone: str) -> bool:
    """Whether it says where a backbone is. Any other name is safe as a folder's name."""
    return not re.fullmatch(r"\w[\w.+-]*", backbone)


def canonical(source: str) -> str:
    """The spelling that a run saves, which holds from any working directory."""
    if source.startswith(HUB) or is_uri(place := source.removeprefix(FOLDER)):
        return source.removeprefix(FOLDER).rstrip("/")
    return str(absolute(place))


def read_source(source: str) -> tuple[str, Layout]:
    """The backbone's name in a run, and its layout.

    The name starts with timm's architecture, which gives the ensemble its family and size. A folder is named
    by its content, so it may move, and its path stays out of every report.
    """
    architecture, layout = _read_layout(source)
    if source.startswith(HUB):
        tag = source.removeprefix(HUB)
    else:
        digest = hashlib.sha256(layout.encode())
        with source_file(source, WEIGHTS).open("rb") as file:
            tag = f"local-{hashlib.file_digest(file, lambda: digest).hexdigest()[:8]}"
    return re.sub(r"[^\w.-]", "--", f"{architecture}.{tag}"), layout


def source_file(source: str, name: str, download: bool = True) -> Path:
    """CONFIG or WEIGHTS, as a local file."""
    remedy = f"give a timm model with {CONFIG} and {WEIGHTS}. Pickles such as .bin and .pth are never read"
    if source.startswith(HUB):
        repository, _, revision = source.removeprefix(HUB).partition("@")
        try:
            return hub_file(repository, name, download, revision or None)
        except Exception as error:  # the hub raises many unrelated types
            raise UserError(
                f"{source}: its {name} is not cached and could not be fetched ({type(error).__name__}); "
                f"check the name, the connection and any login, and {remedy}."
            ) from error
    if not (folder := absolute(source)).is_dir():
        raise UserError(
            f"The backbone {source} is not a folder; give one in timm's layout, or {HUB}OWNER/NAME."
        )
    if not (folder / name).is_file():
        raise UserError(f"The backbone {source} has no {name}; {remedy}.")
    return folder / name


def hub_file(repository: str, name: str, download: bool, revision: str | None = None) -> Path:
    # Asking the cache first keeps a run with cached files off the network.
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, name, revision=revision), str):
        return Path(cached)
    return Path(
        huggingface_hub.hf_hub_download(repository, name, revision=revision, local_files_only=not download)
    )


def _read_layout(source: str) -> tuple[str, Layout]:
    folder = source_file(source, CONFIG).parent
    try:
        arguments = timm.models.resolve_model_input_args(f"{FOLDER}{folder}")
        architecture, cfg = arguments["model_name"], arguments["pretrained_cfg"]
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"The {CONFIG} of {source} describes no model that timm {timm.__version__} knows "
            f"({type(error).__name__}: {error}); give one that timm's save_for_hf wrote."
        ) from error
    layout = {
        "architecture": architecture,
        "model_args": arguments.get("pretrained_model_args", {}),
        "pretrained_cfg": {key: cfg[key] for key in CFG_KEYS if key in cfg},
    }
    return architecture, json.dumps(layout, sort_keys=True)
