"""The CPU's faster layers against PyTorch's own."""

import copy
import signal
import subprocess
import sys
from functools import partial

import pytest
import timm
import torch
from timm.layers import BatchNormAct2d
from torch import nn

from distlesion.models.multitask_unet import MultitaskUNet
from distlesion.models.r2unet import R2UNet
from distlesion.training.cpu import gates, norm_loops
from distlesion.training.cpu.layers import FastFunctions, compile_loops, speed_up


def close(found, wanted, share):
    return (found.double() - wanted.double()).norm() <= share * wanted.double().norm()


def fused(layer):
    speed_up(twin := copy.deepcopy(layer))
    return twin


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"), [(3, 1, 1), (3, 2, 0), (5, 1, 2), (5, 2, 2), (7, 2, 0)]
)
@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_fast_depthwise_gradients_are_torchs_own(kernel, stride, padding, bf16, bias):
    torch.manual_seed(0)
    layer = nn.Conv2d(16, 16, kernel, stride, padding, groups=16, bias=bias).to(
        memory_format=torch.channels_last
    )
    images = torch.randn(3, 16, 11, 14).contiguous(memory_format=torch.channels_last).requires_grad_()
    learning = [images, *layer.parameters()]
    expected = torch.autograd.grad(layer(images).square().sum(), learning)
    with torch.autocast("cpu", torch.bfloat16, bf16), FastFunctions():
        output = layer(images)
    assert "Depthwise" in (output.grad_fn.next_functions[0][0] if bias else output.grad_fn).name()
    for found, wanted in zip(torch.autograd.grad(output.square().sum(), learning), expected, strict=True):
        assert (found - wanted).norm() < (0.01 if bf16 else 1e-5) * wanted.norm()


@pytest.mark.parametrize(
    ("layer", "shape", "is_product"),
    [
        (partial(nn.Conv2d, 48, 64, 1), (3, 48, 5, 6), True),
        (partial(nn.Conv2d, 5, 8, 7, padding=3), (3, 5, 4, 4), True),
        (partial(nn.Conv2d, 5, 8, (3, 5), padding=(1, 2), bias=False), (3, 5, 2, 5), True),
        (partial(nn.Conv2d, 5, 8, 3), (3, 5, 4, 4), False),
        (partial(nn.Conv2d, 48, 64, 1, stride=2), (3, 48, 4, 4), False),
        (partial(nn.Conv2d, 8, 8, 3, padding=1, groups=2), (3, 8, 4, 4), False),
        (partial(nn.Conv2d, 8, 8, 3, padding=1, dilation=2), (3, 8, 4, 4), False),
        (partial(nn.Linear, 20, 9), (4, 3, 20), True),
    ],
)
def test_layers_as_matrix_products_give_torchs_outputs_and_gradients(layer, shape, is_product):
    torch.manual_seed(0)
    layer, inputs = layer(), torch.randn(shape, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16), FastFunctions():
        fast = layer(inputs)
    assert fast.dtype == torch.bfloat16 and ("Convolution" not in fast.grad_fn.name()) == is_product
    given = torch.randn(fast.shape)
    found, wanted = (
        [output, *torch.autograd.grad(output, [inputs, *layer.parameters()], given)]
        for output in (fast, layer(inputs))
    )
    assert all(close(*pair, 0.01) for pair in zip(found, wanted, strict=True))


@pytest.mark.parametrize(
    ("tokens", "options", "is_product"),
    [
        (9, {}, True),
        (9, {"attn_mask": None, "dropout_p": 0.0, "is_causal": False}, True),
        (9, {"attn_mask": torch.eye(9)}, False),
        (9, {"is_causal": True}, False),
        (9, {"scale": 0.1}, False),
        (301, {}, False),
    ],
)
def test_attention_as_matrix_products_gives_torchs_outputs_and_gradients(tokens, options, is_product):
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 4, tokens, 16, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16), FastFunctions():
        fast = nn.functional.scaled_dot_product_attention(*inputs.bfloat16(), **options)
    assert ("Attention" not in fast.grad_fn.name()) == is_product
    given = torch.randn(fast.shape)
    found, wanted = (
        [output, *torch.autograd.grad(output, inputs, given)]
        for output in (fast, nn.functional.scaled_dot_product_attention(*inputs, **options))
    )
    assert all(close(*pair, 0.02) for pair in zip(found, wanted, strict=True))


@pytest.mark.parametrize("activation", [nn.Identity, nn.ReLU, nn.SiLU])
@pytest.mark.parametrize("shape", [(16, 24, 9, 8), (3, 5, 7, 7), (6, 2100, 1, 1), (1, 8, 3, 5)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fused_norm_gives_torchs_outputs_gradients_and_statistics(activation, shape, dtype):
    torch.manual_seed(0)
    exact = BatchNormAct2d(shape[1], act_layer=activation, inplace=False)
    for parameter in exact.parameters():
        nn.init.normal_(parameter, std=3)
    fast, exact = fused(exact), exact.double()
    maps = (torch.randn(shape) + 20 * torch.randn(shape[1], 1, 1)).to(dtype)  # means far from 0
    given, results = torch.randn(shape).to(dtype), []
    for layer, kind in ((fast, dtype), (exact, torch.float64)):
        output = layer(inputs := maps.to(kind).clone().requires_grad_())
        gradients = torch.autograd.grad(output, [inputs, *layer.parameters()], given.to(kind))
        with torch.inference_mode():
            results.append([output, *gradients, *layer.buffers(), layer.eval()(inputs)])
    assert "_Norm" in results[0][0].grad_fn.name()
    share = 0.01 if dtype == torch.bfloat16 else 2e-5
    assert [close(found, wanted, share) for found, wanted in zip(*results, strict=True)] == [True] * 8


def test_a_fused_silu_is_exact_over_the_whole_range():
    values = torch.cat([torch.linspace(-60, 60, 4092), torch.tensor([-1e4, -90, 90, 1e4])]).view(8, 8, 8, 8)
    exact = BatchNormAct2d(8, eps=1e-30, act_layer=nn.SiLU).eval()
    with torch.no_grad():
        assert torch.allclose(fused(exact)(values), exact(values), rtol=1e-5, atol=1e-20)


@pytest.mark.parametrize("activation", [nn.Identity, nn.ReLU, nn.SiLU])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_fused_norm_does_not_hide_divergence(activation, dtype, value):
    maps = torch.ones(4, 8, 4, 4, dtype=dtype)
    maps[1, 2, 3, 0] = value
    for training in (True, False):
        assert not fused(BatchNormAct2d(8, act_layer=activation)).train(training)(maps).isfinite().all()


def test_gradients_pass_through_a_frozen_norm_as_through_torchs():
    norm = nn.BatchNorm2d(8).eval().requires_grad_(False)
    maps = torch.randn(4, 8, 3, 3, requires_grad=True)
    found, wanted = (
        torch.autograd.grad(layer(maps).square().sum(), maps)[0] for layer in (fused(norm), norm)
    )
    assert torch.equal(found, wanted)


@pytest.mark.parametrize("training", [True, False])
def test_an_activation_that_follows_a_norm_is_applied_once_wherever_else_it_serves(training):
    shared = nn.SiLU()
    layers = nn.Sequential(nn.BatchNorm2d(8), shared, nn.Conv2d(8, 8, 1), shared).train(training)
    maps = torch.randn(4, 8, 3, 3)
    speed_up(twice := fused(layers))
    assert close(twice(maps), layers(maps), 1e-5)


@pytest.mark.parametrize(
    "name", ["regnety_002", "tf_efficientnet_b0", "mobilenetv3_small_050", "r2unet", "oct"]
)
def test_a_whole_network_learns_the_same_in_the_fast_way(name):
    torch.manual_seed(0)
    if name == "r2unet":
        network, images = R2UNet(4, 2), torch.rand(6, 16, 16, 3) * 255
    elif name == "oct":
        network, images = MultitaskUNet(2, 1, 4, 2), torch.rand(6, 16, 16, 1) * 255
    else:
        network, images = timm.create_model(name, num_classes=3), torch.randn(6, 3, 64, 64)
    fast = fused(network).to(memory_format=torch.channels_last)
    with FastFunctions():
        found = fast(images)
    wanted = network(images) if name == "oct" else network.double()(images.double())  # it casts to float32
    for output in (found, wanted):
        output.square().sum().backward()
    gradients = (torch.cat([p.grad.flatten() for p in own.parameters()]) for own in (fast, network))
    assert close(found, wanted, 1e-4) and close(*gradients, 0.01)
    assert fast.state_dict().keys() == network.state_dict().keys()


def test_starting_the_loops_leaves_torch_its_number_of_threads():
    code = (
        "import torch; from distlesion.training.cpu import loops; torch.set_num_threads(1);"
        "loops.share_threads(); print(torch.get_num_threads(), loops.numba.get_num_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1", "1"]


def test_an_interrupt_during_a_loop_stays_an_interrupt():
    norm, maps = fused(nn.BatchNorm2d(64)), torch.randn(16, 32, 32, 64).permute(0, 3, 1, 2)
    norm(maps)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for attempt in range(20):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.002 + attempt * 0.0003)
                while True:
                    norm.forward(maps)
    finally:
        signal.signal(signal.SIGALRM, before)


def test_a_step_needs_no_norm_or_gate_loop_beyond_those_compiled_ahead():
    compile_loops(bf16=True)
    loops = norm_loops.norm_forward, norm_loops.norm_backward, gates._add_up, gates._scale_and_shift
    before = [len(loop.signatures) for loop in loops]
    network = timm.create_model("regnety_002").to(memory_format=torch.channels_last)
    speed_up(network)
    with torch.autocast("cpu", torch.bfloat16), FastFunctions():
        logits = network(torch.randn(2, 3, 64, 64))
    logits.sum().backward()
    assert [len(loop.signatures) for loop in loops] == before
