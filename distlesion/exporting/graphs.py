"""PyTorch networks as ONNX graphs that read their weights out of the safetensors file beside them."""

import io
import json
import warnings
from collections.abc import Callable, Mapping

import onnx
import torch
from torch import Tensor, nn

from distlesion.errors import UserError
from distlesion.inference.folder import ExportFolder
from distlesion.inference.model import SavedNetwork
from distlesion.models.network import Network
from distlesion.models.views import take_view
from distlesion.training.checkpoints import save_tensors, to_host

OPSET = 20
Axes = dict[int, str]  # those whose length is free
BATCH = {0: "batch"}


def write_classifier(export: ExportFolder, saved: SavedNetwork, network: Network) -> None:
    """Two graphs: one takes the views of a square, and the other answers for one view."""
    architecture = network.architecture
    size, squares = architecture.size, torch.zeros(2, saved.side, saved.side, 3, dtype=torch.uint8)

    def look(squares: Tensor) -> Tensor:
        return torch.stack([take_view(squares, size, view).float() for view in range(saved.views)])

    def answer(images: Tensor, fields: Tensor | None = None) -> list[Tensor]:
        frozen = network.features_and_logits(images)
        scores = [network.familiarity(frozen[:, : network.features])] if network.familiarity else []
        return [network.head_probabilities(frozen, fields), *scores]

    inputs = {"images": torch.zeros(2, size, size, 3)}
    inputs |= {"fields": torch.zeros(2, architecture.fields + 1)} if architecture.fields else {}
    outputs = dict.fromkeys(["probabilities", *["unfamiliarity"] * architecture.familiarity], BATCH)
    _write(export, saved.name, network, _trace(_Call(answer, network), saved.name, inputs, BATCH, outputs))
    views = _trace(_Call(look), saved.name, {"squares": squares}, BATCH, {"views": {1: "batch"}})
    export.graph(saved.name, "views").write_bytes(views.SerializeToString())


def write_segmenter(
    export: ExportFolder, name: str, network: nn.Module, shape: tuple[int, int, int], any_size: bool = False
) -> None:
    """The graph maps uint8 pictures of that shape to each pixel's logits."""
    axes = BATCH | ({1: "height", 2: "width"} if any_size else {})
    inputs = {"images": torch.zeros(2, *shape, dtype=torch.uint8)}
    _write(
        export, name, network, _trace(_Call(network.forward, network), name, inputs, axes, {"logits": axes})
    )


class _Call(nn.Module):
    """A function of a network, as the module that the exporter wants."""

    def __init__(self, function: Callable[..., object], network: nn.Module | None = None) -> None:
        super().__init__()
        self.forward, self.network = function, network


def _trace(
    call: _Call, name: str, inputs: Mapping[str, Tensor], axes: Axes, outputs: Mapping[str, Axes]
) -> onnx.ModelProto:
    """The weights stay as they are, as inputs under their own names. ONNX Runtime folds them on loading."""
    graph = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():  # the result is checked instead
            torch.onnx.export(
                call.eval(),
                tuple(inputs.values()),
                graph,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes={**dict.fromkeys(inputs, axes), **outputs},
                opset_version=OPSET,
                export_params=False,
                do_constant_folding=False,
                keep_initializers_as_inputs=True,
                dynamo=False,
            )
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name} cannot be written as ONNX ({reason}); predict from the run instead."
        ) from error
    return onnx.load_from_string(graph.getvalue())


def _write(export: ExportFolder, name: str, network: nn.Module, model: onnx.ModelProto) -> None:
    """So the weights are stored once, for ONNX Runtime and, when a heat map is wanted, for PyTorch."""
    save_tensors(weights := export.network(name).weights, to_host(network.state_dict()))
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    for value in [value for value in model.graph.input if value.name.startswith("network.")]:
        entry = header[value.name.removeprefix("network.")]
        begin, end = entry["data_offsets"]
        tensor = model.graph.initializer.add(
            name=value.name,
            dims=entry["shape"],
            data_type=value.type.tensor_type.elem_type,
            data_location=onnx.TensorProto.EXTERNAL,
        )
        for key, text in {"location": weights.name, "offset": start + begin, "length": end - begin}.items():
            tensor.external_data.add(key=key, value=str(text))
        model.graph.input.remove(value)
    export.graph(name).write_bytes(model.SerializeToString())
