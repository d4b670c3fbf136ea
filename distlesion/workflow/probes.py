"""Collects the facts about one node that `doctor` checks. It runs on every node, so it imports little."""

import platform
import shutil
import uuid
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from distlesion.core.errors import UserError
from distlesion.core.files import cache_folder, write_text
from distlesion.core.hardware import has_nvidia_gpu
from distlesion.core.version import VERSION

# Their versions affect the results, or the data that nodes exchange.
_PACKAGES = ("torch", "timm", "numpy", "pyarrow", "pillow", "albumentations")
_SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class Node:
    versions: dict[str, str]
    cache: str
    cache_free: int
    shared_memory: int | None  # free bytes, where the system has a limit
    gpu_fault: str | None
    storage_fault: str | None


def probe(marker: Path | None, gpu: bool) -> Node:
    """`marker` is a file that the driver has put in the RUN."""
    versions = {"Python": platform.python_version(), "distlesion": VERSION}
    cache = cache_folder("")
    return Node(
        versions | {name: _version(name) for name in _PACKAGES},
        str(cache),
        shutil.disk_usage(cache).free,
        shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else None,
        _gpu_fault() if gpu else None,
        _storage_fault(marker) if marker else None,
    )


def _version(package: str) -> str:
    """It leaves out the build, such as +cpu, which may differ between the head and its workers."""
    try:
        return metadata.version(package).partition("+")[0]
    except metadata.PackageNotFoundError:
        return "missing"


def _gpu_fault() -> str | None:
    if not has_nvidia_gpu():
        return None
    from distlesion.training.devices import gpu_fault

    return (fault := gpu_fault()) and f"{fault}."


def _storage_fault(marker: Path) -> str | None:
    try:
        if not marker.is_file():
            return f"it cannot see {marker.parent}; give --out a URI, or a mount that all nodes share."
        write_text(own := marker.parent / f".{uuid.uuid4().hex}.partial", "")
        own.unlink()
    except UserError as error:
        return str(error)
    except OSError as error:
        return f"{marker.parent} cannot be written ({error.strerror}); let Ray's user write there."
    return None
