"""PyTorch networks as ONNX graphs that read their weights out of the safetensors file beside them."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from distlesion.core.errors import UserError
from distlesion.inference.model import SavedNetwork
from distlesion.models.network import Network
from distlesion.models.views import take_view
from distlesion.runs.exports import ExportFolder
from distlesion.training.checkpoints import save_tensors, to_host

OPSET = 20
Axes = dict[int, str]  # those whose length is free
BATCH = {0: "batch"}


def write_classifier(export: ExportFolder, saved: SavedNetwork, network: Network) -> None:
    """Two graphs: one takes the views of a square, and the other answers for one view."""
    architecture = network.architecture
    size, squares = architecture.size, torch.zeros(2, saved.side, saved.side, 3, dtype=torch.uint8)
    for module in network.modules():
        if hasattr(module, "fused_attn"):  # timm's attention; the fused kind is exported with needless copies
            vars(module)["fused_attn"] = False

    def look(squares: Tensor) -> Tensor:
        return torch.stack([take_view(squares, size, view).float() for view in range(saved.views)])

    def answer(images: Tensor, fields: Tensor | None = None) -> list[Tensor]:
        frozen = network.features_and_logits(images)
        features = frozen[:, : network.features]
        scores = [network.familiarity(features)] if network.familiarity else []
        return [network.head_probabilities(frozen, fields), *scores, features]

    inputs = {"images": torch.zeros(2, size, size, 3)}
    inputs |= {"fields": torch.zeros(2, architecture.fields + 1)} if architecture.fields else {}
    outputs = ["probabilities", *["unfamiliarity"] * architecture.familiarity, "features"]
    _write(export, saved.name, network, _trace(_Call(answer, network), saved.name, inputs, BATCH, outputs))
    views = _trace(_Call(look), saved.name, {"squares": squares}, BATCH, ["views"])
    _save(views, export.graph(saved.name, "views"))


def write_segmenter(
    export: ExportFolder, name: str, network: nn.Module, shape: tuple[int, int, int], any_size: bool = False
) -> None:
    """The graph maps uint8 pictures of that shape to each pixel's logits."""
    axes = BATCH | ({1: "height", 2: "width"} if any_size else {})
    inputs = {"images": torch.zeros(2, *shape, dtype=torch.uint8)}
    _write(export, name, network, _trace(_Call(network.forward, network), name, inputs, axes, ["logits"]))


class _Call(nn.Module):
    """A function of a network, as the module that the exporter wants."""

    def __init__(self, function: Callable[..., object], network: nn.Module | None = None) -> None:
        super().__init__()
        self.forward, self.network = function, network


def _trace(
    call: _Call, name: str, inputs: Mapping[str, Tensor], axes: Axes, outputs: Sequence[str]
) -> ir.Model:
    """The graph before it is optimised, so the weights still have their own values and names."""
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                call.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=[axes] * len(inputs),
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"{name} cannot be written as ONNX ({reason}); predict from the run instead."
        ) from error
    assert program is not None
    return program.model


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides the exporter's remarks, which are for PyTorch's developers. The result is checked instead."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _write(export: ExportFolder, name: str, network: nn.Module, model: ir.Model) -> None:
    """Points the graph at the safetensors file, so that ONNX Runtime and PyTorch share one copy of it."""
    save_tensors(weights := export.network(name).weights, to_host(network.state_dict()))
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    graph = model.graph
    stored = {key: entry for key in graph.initializers if (entry := header.get(key.removeprefix("network.")))}
    # As inputs, the optimiser cannot fold them into new tensors. ONNX Runtime does that on loading.
    values = {key: graph.initializers.pop(key) for key in stored}
    for value in values.values():
        value.const_value = None
        graph.inputs.append(value)
    with _quietly():
        onnxscript.optimizer.optimize_ir(model)
    for key, value in values.items():
        (begin, end), shape = stored[key]["data_offsets"], ir.Shape(stored[key]["shape"])
        assert value.dtype is not None
        value.const_value = ir.ExternalTensor(
            weights.name, start + begin, end - begin, value.dtype, shape=shape, name=key
        )
        graph.inputs.remove(value)
        graph.register_initializer(value)
    _save(model, export.graph(name))


def _save(model: ir.Model, path: Path) -> None:
    ClearMetadataAndDocStringPass()(model)  # each node's stack trace names folders of this machine
    path.write_bytes(ir.to_proto(model).SerializeToString())
