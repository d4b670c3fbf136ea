"""The four layers: heads, then backbones by family and by size, then both routes together."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from distlesion.ensemble.members import Member

FINAL = "final ensemble"


@dataclass(frozen=True)
class Node:
    """A weighted mean of members (in layer 1) or of nodes in the layer below."""

    name: str
    layer: int
    inputs: tuple[str, ...]
    weights: tuple[float, ...]


def family_and_size(backbone: str) -> tuple[str, str]:
    """Split a timm name after its first word: regnety_002, resnet50, tf_efficientnetv2_b0.in1k."""
    name = re.sub(r"^(tf|legacy)_", "", backbone.partition(".")[0])
    family = re.split(r"_|(?<!v)(?=\d)", name)[0]
    return family, name.removeprefix(family).lstrip("_") or name


def plan_layers(members: Iterable[Member]) -> list[Node]:
    """Nodes with equal weights, each after its inputs, in an order that depends on names alone."""
    members = list(members)
    backbones = {member.backbone: family_and_size(member.backbone) for member in members}
    heads = _nodes(1, ((member.backbone, member.name) for member in members))
    families = _nodes(2, ((f"family {family}", name) for name, (family, _) in backbones.items()))
    sizes = _nodes(2, ((f"size {size}", name) for name, (_, size) in backbones.items()))
    routes = _nodes(3, (("all families", node.name) for node in families))
    routes += _nodes(3, (("all sizes", node.name) for node in sizes))
    return heads + families + sizes + routes + _nodes(4, ((FINAL, node.name) for node in routes))


def _nodes(layer: int, edges: Iterable[tuple[str, str]]) -> list[Node]:
    inputs: dict[str, list[str]] = {}
    for name, source in sorted(edges):
        inputs.setdefault(name, []).append(source)
    return [Node(name, layer, tuple(own), (1 / len(own),) * len(own)) for name, own in inputs.items()]


def mix(weights: Iterable[float], arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The weighted sum, added up in the order given so that it repeats to the last bit."""
    total = np.zeros_like(arrays[0])
    for weight, array in zip(weights, arrays, strict=True):
        if weight:
            total += float(weight) * array
    return total


def propagate(
    nodes: Iterable[Node],
    members: Mapping[str, np.ndarray],
    merge: Callable[[Sequence[float], Sequence[np.ndarray]], np.ndarray] = mix,
) -> dict[str, np.ndarray]:
    """The arrays of the members and of every node above them, by name."""
    values = dict(members)
    for node in nodes:
        values[node.name] = merge(node.weights, [values[name] for name in node.inputs])
    return values
