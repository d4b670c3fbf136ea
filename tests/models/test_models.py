import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from distlesion import UserError
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.registry import load_recipe
from distlesion.models.architecture import Architecture
from distlesion.models.attention import ChannelAttention, SoftAttention
from distlesion.models.backbones import check_weights
from distlesion.models.heads import KERNELS, create_head
from distlesion.models.network import Network, empty_network
from distlesion.models.weights import find_weights, full_name
from distlesion.settings.networks import HEADS
from distlesion.training.costs import check_builds

OTHERS = [
    "efficientnet_b0",
    "mobilenetv3_small_050",
    "convnext_atto",
    "vit_small_patch14_dinov2",
    "inception_resnet_v2",
]


@pytest.mark.parametrize("backbone", load_recipe("regnet-chi2").grid.backbones + OTHERS)
def test_every_architecture_builds_with_every_head(backbone):
    network = empty_network(Architecture(backbone, HEADS, 7, 224))
    assert network(torch.empty(2, 224, 224, 3, dtype=torch.uint8, device="meta")).shape == (2, 5, 7)


def test_regnets_take_the_original_weights():
    assert {full_name(name).split(".")[1] for name in load_recipe("regnet-chi2").grid.backbones} == {
        "pycls_in1k"
    }


def test_a_deprecated_name_finds_its_weights():
    assert full_name("tf_efficientnet_b0_ns") == "tf_efficientnet_b0.ns_jft_in1k"


def test_trimmed_kernels_compute_what_the_papers_full_kernels_do():
    torch.manual_seed(0)
    head, vector = create_head("plain", 100, 3, 8, shortcut=False), torch.randn(4, 100)
    trimmed = head(vector)
    places = [index for index, layer in enumerate(head.layers) if isinstance(layer, nn.Conv2d)]
    for index, kernel in zip(places, 2 * KERNELS, strict=True):
        small = head.layers[index]
        head.layers[index] = full = nn.Conv2d(
            small.in_channels, small.out_channels, kernel, padding="same", bias=False
        )
        edge = (kernel - small.kernel_size[0]) // 2
        full.weight.data[:, :, edge : kernel - edge, edge : kernel - edge] = small.weight.data
    torch.testing.assert_close(head(vector), trimmed, atol=1e-4, rtol=1e-4)


def test_attention_follows_its_formulas():
    x = torch.randn(2, 16, 4, 4)
    channel, soft = ChannelAttention(16), SoftAttention(16)
    z = torch.cat([x.mean((2, 3)), (x.var((2, 3), correction=0) + 1e-5).sqrt()], 1)
    torch.testing.assert_close(channel(x), x * channel.gate(z)[..., None, None])
    # Each of the 16 maps sums to one over the positions.
    torch.testing.assert_close((soft(x) / x - 1).sum((2, 3)), torch.full((2, 16), 16.0))


def test_weights_load_from_a_folder(tmp_path):
    saved = timm.create_model("regnetx_002").state_dict()
    save_file(saved, tmp_path / "regnetx_002.pycls_in1k.safetensors")
    check_weights("regnetx_002", 32, str(tmp_path))
    network = Network(
        Architecture("regnetx_002", ("linear",), 2, 32), find_weights("regnetx_002", str(tmp_path))
    )
    assert all(value.equal(saved[name]) for name, value in network.trunk.state_dict().items())


@pytest.mark.parametrize("content", [None, b"not safetensors", "regnetx_004", "half of it"])
def test_missing_damaged_or_wrong_weights_are_an_error(tmp_path, content):
    path = tmp_path / "regnetx_002.safetensors"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content == "half of it":
        save_file(dict(list(timm.create_model("regnetx_002").state_dict().items())[::2]), path)
    elif content:
        save_file(timm.create_model(content).state_dict(), path)
    with pytest.raises(UserError, match="regnetx_002"):
        check_weights("regnetx_002", 32, str(tmp_path))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["grid.backbones=[regnety_02]"], "did you mean .*regnety_002"),
        (["grid.backbones=[regnety_002.pycls]"], "did you mean regnety_002.pycls_in1k"),
        (["grid.backbones=[inception_v3]", "data.size=32"], "does not run at data.size=32"),
        (["train.freeze=9"], "at most 5"),
        (["train.drop_patches=0.5"], "needs a plain vision transformer"),
    ],
)
def test_a_backbone_that_cannot_run_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        check_builds(list_classifiers(load_recipe("demo", settings)))


def test_a_transformer_skips_patches_only_in_training():
    network, seen = Network(Architecture("test_vit", ("linear",), 3, 64)), []
    names = network.state_dict().keys()
    network.drop_patches(0.75)
    network.trunk.blocks.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[1]))
    images = torch.zeros(2, 64, 64, 3, dtype=torch.uint8)
    network.train()(images)
    network.probabilities(images)
    assert seen == [1 + 4, 1 + 16] and network.state_dict().keys() == names


@pytest.mark.parametrize(
    ("backbone", "settings", "share"),
    [
        ("regnety_002", [], 1),
        ("convnext_atto", [], 0.2),
        ("test_vit", [], 0.05),
        ("test_vit", ["grid.pretrained=false"], 1),
        ("test_vit", ["train.trunk_lr=0.5"], 0.5),
    ],
)
def test_a_backbone_learns_at_its_familys_rate_unless_one_is_given(backbone, settings, share):
    (spec, *_) = list_classifiers(load_recipe("quick", [f"grid.backbones=[{backbone}]", *settings]))
    assert spec.train.trunk_lr == share
