"""Grad-CAM, from a network's map to the pages."""

import io
import json
import pickle
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import distlesion
from distlesion import UserError
from distlesion.cli import main
from distlesion.data.outlines import to_outline
from distlesion.data.preparation import Preparation, Window
from distlesion.data.splits import SplitRow
from distlesion.ensemble.members import Member
from distlesion.ensemble.predictions import Predictions
from distlesion.ensemble.trust import UNFAMILIAR
from distlesion.execution.executor import Executor
from distlesion.inference.explainer import Explainer, Question
from distlesion.inference.gradcam import GradCam
from distlesion.inference.heat_maps import CANVAS, Cam
from distlesion.inference.prediction import Predictor
from distlesion.methods.lesion import explaining
from distlesion.methods.lesion.heat_section import Case, draw_sample, summarise_heat
from distlesion.methods.lesion.mistake_maps import NO_HEAT
from distlesion.models.architecture import Architecture
from distlesion.models.network import Network
from tests.support.browser import broken_images, chromium, visit
from tests.support.explain import CLASS, FILE, SETTINGS, trained

SIZE, PATCH = 64, 16


def planted(count, seed):
    """Noise, with a red patch somewhere for class 0 and a green one somewhere else for class 1."""
    rng = np.random.default_rng(seed)
    images = rng.integers(100, 156, (count, SIZE, SIZE, 3), np.uint8)
    masks = np.zeros((count, 2, SIZE, SIZE), bool)
    for own in masks:
        for label, cell in enumerate(rng.choice(16, 2, replace=False)):
            top, left = PATCH * np.array(divmod(cell, 4))
            own[label, top : top + PATCH, left : left + PATCH] = True
    return images, masks


def painted(images, masks, labels):
    images = images.copy()
    for label in (0, 1):
        images[masks[:, label] & labels[:, label, None, None]] = 255 * np.eye(3)[label]
    return images


def patch_finder(backbone, steps):
    """Class 2 has no patch."""
    torch.manual_seed(0)
    network = Network(Architecture(backbone, ("linear",), 3, SIZE))
    optimiser, labels = torch.optim.Adam(network.parameters(), 0.002), np.arange(12) % 3
    for step in range(steps):
        images = painted(*planted(12, step), np.eye(3, dtype=bool)[labels])
        loss = torch.nn.functional.cross_entropy(
            network(torch.from_numpy(images))[:, 0], torch.tensor(labels)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return network


def heat_on_patch(network, label):
    """Both patches are there, so only a map that knows the class can tell them apart."""
    images, masks = planted(16, 1000)
    maps = GradCam(network)(painted(images, masks, np.ones((16, 2), bool)), [label] * 16)[:, 0]
    heat = np.array([Image.fromarray(own).resize((SIZE, SIZE), Image.Resampling.NEAREST) for own in maps])
    return ((heat * masks[:, label]).sum((1, 2)) / (heat.sum((1, 2)) + 1e-30)).mean(), heat


@pytest.mark.parametrize(("backbone", "steps"), [("test_efficientnet", 30), ("basic_cnn", 12)])
def test_it_finds_the_planted_patch_of_each_class_and_loses_it_with_random_weights(backbone, steps):
    network = patch_finder(backbone, steps)
    network.freeze(1)
    (first, heat), (second, _) = (heat_on_patch(network, label) for label in (0, 1))
    assert min(first, second) > 3 * (PATCH / SIZE) ** 2

    likeness = []
    for _ in range(3):
        for parameter in network.parameters():
            parameter.copy_(torch.randn_like(parameter) * 0.2)
        other = heat_on_patch(network, 0)[1]
        likeness.append(np.corrcoef(heat.ravel(), other.ravel())[0, 1] if other.any() else 0)
    assert np.mean(likeness) < 0.5


@pytest.mark.parametrize("backbone", ["test_vit", "test_vit2"])
def test_a_planted_patch_stands_out_at_its_own_token(backbone):
    torch.manual_seed(0)
    network = Network(Architecture(backbone, ("linear",), 2, SIZE))
    torch.nn.init.normal_(network.heads[0].weight)
    torch.nn.init.zeros_(network.trunk.pos_embed)
    images = np.full((2, SIZE, SIZE, 3), 128, np.uint8)
    images[:, PATCH : 2 * PATCH, 3 * PATCH :] = (255, 0, 0)
    evidence = np.subtract(*GradCam(network)(images, [0, 1])[:, 0])
    unusual = abs(evidence - np.median(evidence))
    assert unusual[1, 3] > 0.99 * unusual.sum() > 0


@pytest.mark.parametrize(
    ("backbone", "size", "layer", "side"),
    [
        ("regnetx_002", 128, "final_conv", 4),
        ("regnetx_002", 64, "s3", 4),  # its last map has only 2 x 2 positions
        ("test_mambaout", 128, "stages", 4),  # channels last
        ("test_vit", 80, "blocks.5.norm1", 5),  # class token
        ("test_vit2", 80, "norm", 5),  # mean of the tokens, with a register
        ("proposed_cnn", 128, "5.1", 4),
    ],
)
def test_the_map_is_the_last_that_has_positions(backbone, size, layer, side):
    cam = GradCam(Network(Architecture(backbone, ("linear", "soft"), 3, size, 8)))
    assert cam.layer == layer
    assert cam(np.zeros((2, size, size, 3), np.uint8), [0, 2]).shape == (2, 2, side, side)


def test_a_linear_head_gives_the_class_activation_map_without_gradients_in_the_trunk():
    network = Network(Architecture("regnetx_002", ("linear", "linear"), 3, 128))
    for head in network.heads:
        torch.nn.init.normal_(head.weight)
    cam, images = GradCam(network), np.random.default_rng(0).integers(0, 256, (2, 128, 128, 3), np.uint8)
    outputs = []
    network.trunk.s4.register_forward_hook(lambda module, inputs, output: outputs.append(output.clone()))
    found = cam(images, [2, 0])
    assert not outputs[0].requires_grad
    weights = torch.stack([(head.weight - head.weight.mean(0))[[2, 0]] for head in network.heads], 1)
    expected = torch.einsum("ihc,icyx->ihyx", weights, outputs[0]).relu() / 16
    assert expected.max() > 0
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max().item())


@pytest.mark.parametrize("seed", range(12))
def test_a_spot_in_the_square_is_laid_back_where_it_is_in_the_picture(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(200, 400, 2)
    y, x = rng.uniform(0.44, 0.56, 2)
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[rng.integers(40) :, rng.integers(60) : width - rng.integers(20), 2] = 200
    pixels[int(y * height) - 4 : int(y * height) + 4, int(x * width) - 4 : int(x * width) + 4, 0] = 255
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(pixels)).save(file := io.BytesIO(), "PNG", exif=exif)
    outline = np.zeros((64, 64), np.float32)
    outline[rng.integers(4, 14) : 42, 14 : rng.integers(42, 60)] = 1
    steps = Preparation(80, ("squash", "crop")[seed % 2], seed % 4 > 1, margin=(None, 0.1, 0.2)[seed % 3])
    square, window = steps.locate(file.getvalue(), to_outline(outline))

    heat, seen = Cam(square[None, 8:-8, 8:-8, 0], window.centre(0.8)).laid(0)
    centres = (np.arange(CANVAS) + 0.5) / CANVAS
    assert (heat.sum(1) @ centres, heat.sum(0) @ centres) == pytest.approx((y, x), abs=0.011)
    assert np.count_nonzero(seen) < 0.67 * CANVAS**2


def test_even_heat_scores_the_lesions_share_of_what_each_member_saw():
    mask, count = np.zeros((CANVAS, CANVAS), np.float32), 10
    mask[:48, :48] = 1
    cases = [Case(SplitRow(str(n), "a", str(n), "test", None, ""), "a", mask) for n in range(count)]
    even, corner, whole = np.ones((1, 8, 8)), np.zeros((1, 8, 8)), Window((0, 0, 1, 1))
    corner[0, 1, 1] = 1e-3
    left = to_outline(np.tile(np.float32(np.arange(64) < 32), (64, 1)))
    cams = {
        "cut": Cam(even, Window((0, 0, 0.5, 0.5))),
        "blanked": Cam(even, Window((0, 0, 1, 1), only=left)),
        "sharp": Cam(corner, whole),
        "silent": Cam(0 * even, whole),
    }
    maps = {Member(name, "linear"): [([cam] * count, 0)] for name, cam in cams.items()}
    metrics = summarise_heat(cases, maps, dict(zip(maps, (0.1, 0, 0.4, 0.5), strict=True)), None).metrics

    def shares(own):
        return pytest.approx((own["heat"]["value"], own["area"]["value"]), abs=0.01)

    members = metrics["members"]
    assert [shares(members[f"{name}/linear"]) for name in list(cams)[:3]] == [(1, 1), (0.5, 0.5), (1, 0.25)]
    assert members["silent/linear"] is None
    assert shares(metrics["ensemble"]) == (1, (0.1 + 0.4 * 0.25) / 0.5)


def test_the_sample_is_seeded_even_over_classes_and_prefers_masks():
    rows = [SplitRow(str(n), "rare" if n < 6 else "usual", str(n // 2), "test", None, "") for n in range(200)]
    masked = {"150", "171"}
    sample = draw_sample(rows, masked, 10, 0)
    assert sample == draw_sample(rows, masked, 10, 0) != draw_sample(rows, masked, 10, 1)
    assert len({rows[n].group for n in sample}) == 10
    assert sum(n < 6 for n in sample) == 3 and {150, 171} <= set(sample)


@pytest.fixture(scope="module")
def run(lesions):
    return trained(lesions)[0]


@pytest.fixture(scope="module")
def data(lesions):
    return trained(lesions)[1]


def test_the_run_measures_the_ensemble_each_head_and_each_member(run):
    heat = json.loads((run / "metrics.json").read_text())["heat"]
    assert set(heat["members"]) == {"test_resnet/linear", "test_resnet/soft"}
    assert set(heat["heads"]) == {"linear", "soft"}
    assert heat["masks"] == heat["images"] >= heat["ensemble"]["images"] >= 10
    share = heat["ensemble"]["heat"]
    assert 0 < share["low"] < share["value"] < share["high"] < 1


def test_each_mistake_has_its_heat_map(run):
    mistakes = (run / "cases.html").read_text().split('<section class="mistake">')[1:]
    mapped = ['alt="Heat map of the wrong answer"' in own for own in mistakes]
    assert any(mapped) and all(has or NO_HEAT in own for has, own in zip(mapped, mistakes, strict=True))


def test_without_images_the_figures_stay_and_a_failure_costs_only_the_section(
    run, data, tmp_path, monkeypatch
):
    again = partial(distlesion.train, "isic2019-small", data, shutil.copytree(run, tmp_path / "run"))

    def through_pickles(self, function, items):
        return (pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(function))(item))) for item in items)

    monkeypatch.setattr(Executor, "map_briefly", through_pickles)  # as on a cluster
    bare = again([*SETTINGS, "report.images=false"])
    assert "heat lies inside the lesion" in (bare.path / "report.html").read_text()
    assert "data:image" not in (bare.path / "cases.html").read_text()

    monkeypatch.setattr(GradCam, "__call__", lambda *_: 1 / 0)
    failed = again(SETTINGS)
    assert failed.metrics["heat"] == {"error": "division by zero"}
    assert failed.metrics["test"] == bare.metrics["test"]
    assert "There are no heat maps" in (failed.path / "report.html").read_text()


@pytest.mark.parametrize(("room", "loads"), [(2**30, 2), (0, 4)])
def test_a_network_is_loaded_once_for_all_its_maps_if_there_is_room(run, data, monkeypatch, room, loads):
    made, file = [], data / "images" / "synthetic_00000.jpg"
    create = explaining.NetworkExplainer
    monkeypatch.setattr(explaining, "NetworkExplainer", lambda *own: made.append(own) or create(*own))
    monkeypatch.setattr(explaining, "KEPT_BYTES", room)
    predictor = Predictor.open(run)
    question = Question.about(predictor.predict([file]), 0, file.read_bytes, {})
    asker, (first, second) = explaining._Asker(predictor.folder), predictor.model.networks
    maps = [asker((saved, 0, [question]))[1][0].maps for saved in (first, second, first, second)]
    assert len(made) == loads
    np.testing.assert_array_equal(maps[:2], maps[2:])


def test_the_ensembles_map_follows_the_class_and_the_patient(run, data):
    predictor, file = Predictor.open(run), data / "images" / "synthetic_00000.jpg"
    outline = predictor.predict([file]).outlines[0]
    first, older, again = (
        Explainer(predictor)([Question(file.read_bytes, target, fields, outline) for target in range(4)])
        for fields in ({}, {"age": "80"}, {})
    )
    others = (first[::-1], older, again)  # any one class may have no heat at all
    assert [np.allclose(first, other, atol=1e-8) for other in others] == [False, False, True]


def test_predict_explains_on_pages_that_replace_only_their_own(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(explaining, "PAGE_IMAGES", 2)
    files, out = sorted(data.glob("images/*"))[:5], tmp_path / "p.csv"
    (tmp_path / "p.html").write_text(" " * 20_000 + "<!-- written by distlesion predict -->")  # as for OCT
    distlesion.predict(run, files, out, explain=True)
    pages = [tmp_path / f"p{part}.html" for part in ("", ".page2", ".page3")]
    assert [page.read_text().count('alt="The image"') for page in pages] == [2, 2, 1]

    pages[2].write_text("mine")
    distlesion.predict(run, files[:1], out, explain=True)
    assert not pages[1].exists()
    with pytest.raises(UserError, match="was not written by"):
        distlesion.predict(run, files, out, explain=True)
    assert pages[2].read_text() == "mine" and len(out.read_text().splitlines()) == 2


def test_predicts_page_gives_an_unfamiliar_picture_no_heat_map(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(Predictions, "referrals", [UNFAMILIAR])
    distlesion.predict(run, [min(data.glob("images/*"))], tmp_path / "p.csv", explain=True)
    page = (tmp_path / "p.html").read_text()
    assert "not reliable" in page and 'alt="Its heat map"' not in page and 'class="lead"' not in page


def test_in_a_browser_the_cases_and_the_heat_maps_show_markup_as_text(run, data, tmp_path):
    shutil.copy(data / "images" / "synthetic_00000.jpg", tmp_path / FILE)
    (tmp_path / "empty.jpg").touch()
    assert main(["predict", str(run), str(tmp_path), "--out", str(tmp_path / "p.csv"), "--explain"]) == 2
    with chromium() as browser:
        with visit(browser, (run / "cases.html").as_uri()) as page:
            assert page.locator(".heat-maps img").count() == 4 * 4 + 2
            assert page.locator("h3", has_text=CLASS).count() and page.locator("#heat").is_visible()
            assert not page.locator("#planted").count() and not broken_images(page)
        with visit(browser, (tmp_path / "p.html").as_uri()) as page:
            text = page.inner_text("body")
            assert FILE in text and CLASS in text and "empty file" in text and "Synthetic" in text
            assert page.get_by_alt_text("Its heat map").is_visible()
            assert not page.locator("#planted").count() and not broken_images(page)
