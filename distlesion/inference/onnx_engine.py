"""An export's networks in ONNX Runtime, on the CPU."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from distlesion.core.errors import UserError
from distlesion.data.outlines import to_outline
from distlesion.inference.engine import Classify, Embed, Outline
from distlesion.inference.model import SavedNetwork, SavedSegmenter
from distlesion.runs.exports import ExportFolder

BATCH = 1  # measured to be the fastest, as one image stays in the cache


class OnnxEngine:
    def __init__(self, folder: ExportFolder, device: str) -> None:
        check_device(device)
        self._folder, self.batch, self.threads = folder, BATCH, _threads()

    def classifier(self, saved: SavedNetwork) -> Classify:
        look, answer = self._graphs(saved)

        def classify(squares: np.ndarray, fields: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
            more = () if fields is None else (fields,)
            answers = [answer(view, *more) for view in look(squares)[0]]
            scores = answers[0][1] if saved.architecture.familiarity else None
            return np.mean([own[0] for own in answers], 0), scores

        return classify

    def embedder(self, saved: SavedNetwork) -> tuple[Embed, int]:
        (look, answer), own = self._graphs(saved), saved.architecture

        def outputs(squares: np.ndarray) -> list[np.ndarray]:
            unknown = [np.zeros((len(squares), own.fields + 1), np.float32)] if own.fields else []
            return answer(look(squares)[0][0], *unknown)

        blank = outputs(np.zeros((1, saved.side, saved.side, 3), np.uint8))
        if len(blank) > 1 + own.familiarity:
            return lambda squares: outputs(squares)[-1], blank[-1].shape[1]

        from distlesion.inference.torch_engine import TorchEngine

        return TorchEngine(self._folder, "cpu").embedder(saved)  # an earlier export's graph has no features

    def segmenter(self, saved: SavedSegmenter) -> Outline:
        draw = load_graph(self._folder.graph(saved.name))
        return lambda squares: [
            to_outline(_sigmoid(own)) if np.isfinite(own).all() else None for own in draw(squares)[0][..., 0]
        ]

    def _graphs(self, saved: SavedNetwork) -> list[Callable[..., list[np.ndarray]]]:
        return [load_graph(self._folder.graph(saved.name, kind)) for kind in ("views", "network")]


def check_device(device: str) -> None:
    if device == "gpu":
        raise UserError("An export predicts on the CPU; leave the device at auto, or give the RUN for a GPU.")


def load_graph(path: Path) -> Callable[..., list[np.ndarray]]:
    """A function from the graph's inputs to its outputs, each in order."""
    onnxruntime = _runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = _threads(), 4
    # Networks take turns, so none may spin on the cores, and all use one pool of working memory.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.use_env_allocators", "1")
    with _explained(path):
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=False)
    names = [each.name for each in session.get_inputs()]

    def run(*inputs: np.ndarray) -> list[np.ndarray]:
        with _explained(path):
            return session.run(None, dict(zip(names, inputs, strict=True)))

    return run


@cache
def _runtime() -> Any:
    """Loads the library with telemetry off, and gives it one memory pool.

    Without a pool, each answer that is kept would pin megabytes of the heap.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when it loads
    import onnxruntime as runtime

    runtime.disable_telemetry_events()
    pool = runtime.OrtMemoryInfo(
        "Cpu", runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT
    )
    runtime.create_and_register_allocator(pool, runtime.OrtArenaCfg({}))
    return runtime


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no other base
        reason = str(error).strip().partition("\n")[0][-200:]
        raise UserError(
            f"{path} does not run ({reason}); copy the export again whole, or predict from its RUN."
        ) from error


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


def _threads() -> int:
    """It obeys OMP_NUM_THREADS, or else the process's affinity and a container's limit."""
    allowed = joblib.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else allowed
