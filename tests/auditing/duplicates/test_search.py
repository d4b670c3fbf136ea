import os
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance
from safetensors.numpy import save_file

from distlesion.auditing.audit import audit
from distlesion.auditing.duplicates import embedding, nearest, retakes, scan, search
from distlesion.auditing.duplicates.workspace import workspace
from distlesion.core.errors import UserError
from distlesion.core.files import read_csv
from distlesion.data.manifest import Manifest, Sample
from distlesion.models import backbones
from distlesion.models.weights import MissingWeights, find_weights


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DISTLESION_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def manifest(tmp_path):
    def manifest(images):
        """Saves a list of pictures as BMP, or a dict of them under the file names given."""
        if isinstance(images, list):
            images = {f"{i:03}.bmp": image for i, image in enumerate(images)}
        for name, image in images.items():
            image.save(tmp_path / name, quality=60)
        return Manifest([Sample(name.partition(".")[0], tmp_path / name, "nv") for name in images])

    return manifest


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the hub. It has no weights until a test sets `hub.file`."""

    def from_hub(name, download):
        if not (hub.file and download):
            raise MissingWeights(name)
        return hub.file

    monkeypatch.setattr("distlesion.models.weights._from_hub", from_hub)
    hub = SimpleNamespace(file=None)
    return hub


@pytest.fixture
def weights(random_weights, hub, monkeypatch):
    """A folder with weights that pass for the published ones."""
    monkeypatch.setattr(embedding, "PUBLISHED", embedding.weights_digest(random_weights))
    return str(random_weights.parent)


@pytest.fixture(scope="module")
def random_weights(tmp_path_factory):
    import timm
    import torch

    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    state = timm.create_model("regnety_002").state_dict()
    save_file({name: tensor.numpy() for name, tensor in state.items()}, folder / "regnety_002.safetensors")
    return folder / "regnety_002.safetensors"


def skin(seed, size=(200, 150)):
    """A mottled picture with detail at several scales."""
    random = np.random.default_rng(seed)
    layers = (Image.fromarray(random.normal(0, 9, (n, n)).astype("f")).resize(size) for n in (5, 15, 45))
    pixels = sum(np.asarray(layer) for layer in layers)[..., None] + (190, 150, 130)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def retake(image):
    moved = image.rotate(20, Image.Resampling.BICUBIC).crop((25, 15, 185, 135)).resize(image.size)
    return ImageEnhance.Brightness(moved).enhance(0.8)


def disc(side, noise, random, radius=0.3):
    y, x = np.mgrid[:side, :side] / side - 0.5
    pixels = np.where((np.hypot(x, y) < radius)[..., None], (110, 70, 50), (220, 180, 160))
    return Image.fromarray((pixels + random.normal(0, noise, pixels.shape)).clip(0, 255).astype(np.uint8))


def test_each_kind_of_duplicate_is_found_and_named(manifest):
    images = {f"{name}.png": skin(seed) for seed, name in enumerate("abcdefgh")}
    images |= {
        "a2.bmp": images["a.png"],
        "b2.jpg": images["b.png"],
        "c2.webp": images["c.png"].resize((100, 100)),
        "d2.jpg": images["d.png"].transpose(Image.Transpose.TRANSVERSE),
        "e2.jpg": retake(images["e.png"]),
    }
    result = audit(manifest(images))
    assert result.duplicates == [[name, f"{name}2"] for name in "abcde"]
    assert result.duplicate_kinds == ["identical", "copy", "copy", "copy", "same lesion"]


LOOK_ALIKES = {
    "tiny discs": lambda random, i: disc(32, 8, random),
    "faintly noisy discs": lambda random, i: disc(112, 3, random),
    "flat colours": lambda random, i: Image.new("RGB", (32, 32), (100 + i % 10, 80 + i // 10, 60)),
    "noise": lambda random, i: Image.fromarray(random.integers(0, 256, (48, 48, 3), np.uint8)),
}


@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_look_alikes_are_not_duplicates(manifest, kind):
    random = np.random.default_rng(0)
    assert audit(manifest([LOOK_ALIKES[kind](random, i) for i in range(80)])).duplicates == []


def test_large_discs_are_not_one_lesion(manifest):
    random = np.random.default_rng(0)
    discs = [disc(160, noise, random, radius) for noise in (0, 6) for radius in (0.2, 0.23, 0.26, 0.3, 0.33)]
    assert (
        audit(manifest([image.point(lambda v, i=i: v + i) for i, image in enumerate(discs)])).duplicates == []
    )


def test_a_gradual_series_does_not_chain(manifest):
    result = audit(manifest([skin(0, (48, 48)).point(lambda v, i=i: v - i) for i in range(60)]))
    assert 1 < max(Counter(result.groups).values()) <= 15


def test_a_shared_caption_joins_nothing(manifest):
    images = [skin(seed) for seed in range(10)]
    for image in images:
        ImageDraw.Draw(image).text((4, 126), "Clinic 3Gen 0123 mm", "black", font_size=20)
    assert audit(manifest(images)).duplicates == []


def test_a_long_chain_of_photographs_is_cut_and_reported(manifest, monkeypatch):
    monkeypatch.setattr(search, "MAX_RETAKES", 3)
    result = audit(manifest([skin(0).rotate(7 * i, Image.Resampling.BICUBIC) for i in range(5)]))
    assert max(map(len, result.duplicates)) == 3
    assert "were not grouped" in result.skipped[0]


def test_result_ignores_cache_order_and_labels(manifest, monkeypatch):
    data = manifest([skin(0), skin(1), retake(skin(0)), skin(1).resize((160, 160)), skin(2)])
    audit(Manifest(data.samples[1:3]))
    first = audit(data)
    assert first.duplicates == [["000", "002"], ["001", "003"]]
    monkeypatch.setattr(scan, "decode", lambda *_: pytest.fail("a repeat decodes nothing"))
    again = audit(Manifest([replace(sample, label=sample.image) for sample in data.samples[::-1]]))
    assert (again.groups, again.duplicates) == (first.groups, first.duplicates)


def test_a_changed_file_is_seen_whatever_its_size_and_time(manifest):
    data = manifest([skin(0), skin(1)])
    assert audit(data).duplicates == []
    path = data.samples[1].path
    before = path.stat()
    skin(0).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert audit(data).duplicates == [["000", "001"]]


def test_a_damaged_cache_is_named(manifest, tmp_path):
    data = manifest([skin(0)])
    audit(data)
    [path] = (tmp_path / "cache/audit").iterdir()
    path.write_text("damaged " * 100)
    with pytest.raises(UserError, match="delete it"):
        audit(data)


@pytest.mark.parametrize("max_exact", [nearest.MAX_EXACT, 0], ids=["exact", "index"])
def test_neighbour_search_proposes_the_planted_pairs(monkeypatch, max_exact):
    monkeypatch.setattr(nearest, "MAX_EXACT", max_exact)
    random = np.random.default_rng(0)
    vectors = random.normal(size=(1500, 464))
    vectors[1450:] = vectors[:50] + random.normal(0, 1, (50, 464))
    with workspace() as work:
        pairs = retakes.propose(vectors, work)
    assert {(i, 1450 + i) for i in range(50)} <= set(pairs)
    assert len(pairs) < 500


def test_the_index_is_close_to_exact_and_the_same_on_any_number_of_threads(monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(2049, 64)).astype(np.float32)  # the last chunk has one
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    with workspace() as work:
        exact, found = nearest.find_nearest(vectors, 12, work), []
        monkeypatch.setattr(nearest, "MAX_EXACT", 0)
        for threads in (1, 5):
            monkeypatch.setattr(nearest, "THREADS", threads)
            found.append(nearest.find_nearest(vectors, 12, work))
    assert np.array_equal(*found)
    positions, similarity = found[0]
    assert (positions != np.arange(len(vectors))[:, None]).all()
    assert (positions[:, :4] == exact.positions[:, :1]).any(axis=1).mean() > 0.95
    assert similarity == pytest.approx(np.einsum("id,ijd->ij", vectors, vectors[positions]), abs=0.01)


def test_the_index_is_given_the_same_vectors_whatever_the_names_and_order(manifest, hub, monkeypatch):
    images = [skin(seed, (128, 128)) for seed in range(search.FEW + 2)]
    images.append(images[0].crop((2, 2, 127, 127)).resize((128, 128)).rotate(3, Image.Resampling.BICUBIC))
    given, find = [], retakes.find_nearest
    monkeypatch.setattr(nearest, "MAX_EXACT", 0)
    monkeypatch.setattr(retakes, "find_nearest", lambda *own: given.append(own[0]) or find(*own))
    for ordered in (images, images[::-1]):
        assert audit(manifest(ordered)).duplicates == [["000", "066"]]
    assert np.array_equal(*given)


def test_an_index_of_equal_vectors_gives_other_rows(monkeypatch):
    monkeypatch.setattr(nearest, "MAX_EXACT", 0)
    vectors = np.repeat(np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0]]), 300, axis=0)
    with workspace() as work:
        positions, similarity = nearest.find_nearest(vectors, 12, work)
    assert np.isfinite(similarity).all() and set(positions.flat) <= set(range(900))
    assert (positions != np.arange(900)[:, None]).all()


def test_an_embedding_does_not_depend_on_its_batch(weights):
    pictures = [np.asarray(skin(seed, embedding.SIZE)) for seed in range(10)]
    embedder = embedding.Embedder(weights)
    with ThreadPoolExecutor(2) as pool:
        together, apart = embedder.embed(pictures, pool), embedder.embed(pictures[5:], pool)
    assert np.array_equal(together[5:], apart)
    assert not np.array_equal(together[0], together[1])


@pytest.fixture
def many(manifest):
    """Enough pictures to need embeddings, and one copy."""
    return manifest([skin(seed, (128, 128)) for seed in range(search.FEW + 2)] + [skin(0)])


def test_without_weights_copies_are_found_and_the_rest_waits_for_them(many, weights, tmp_path):
    result = audit(many, weights=str(tmp_path / "none"))
    assert result.duplicates == [["000", "066"]]
    assert "regnety_002" in result.skipped[0] and result.skipped[0] in result.warnings()

    result = audit(many, weights=weights)
    assert (result.duplicates, result.skipped) == ([["000", "066"]], [])

    code = f"""
import sys, pathlib
from distlesion.auditing.audit import Manifest, Sample, audit
samples = [Sample(path.stem, path, "nv") for path in pathlib.Path({str(tmp_path)!r}).glob("*.bmp")]
print(audit(Manifest(samples), weights={weights!r}).skipped, {{"torch", "ray"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[] set()"


def test_without_weights_other_photographs_are_still_sought(manifest, hub):
    images = [skin(seed) for seed in range(search.FEW + 2)]
    result = audit(manifest([*images, images[0].crop((6, 4, 198, 148)).rotate(3, Image.Resampling.BICUBIC)]))
    assert (result.duplicates, result.duplicate_kinds) == ([["000", "066"]], ["same lesion"])
    assert "colour and layout alone" in result.skipped[0]


@pytest.mark.parametrize("own", ["resnet18", "regnety_002"])
def test_a_folder_of_other_weights_does_not_change_the_search(many, weights, hub, tmp_path, monkeypatch, own):
    monkeypatch.setattr(retakes, "propose", lambda *_: [])
    hub.file, loaded = find_weights("regnety_002", weights), []
    save_file({"trained further": np.ones(3, np.float32)}, tmp_path / f"{own}.safetensors")
    create = backbones.create_backbone
    monkeypatch.setattr(
        backbones, "create_backbone", lambda *given: loaded.append(given[2]) or create(*given)
    )
    assert (audit(many, weights=str(tmp_path)).skipped, loaded) == ([], [hub.file])


def test_the_published_weights_are_recognised():
    try:
        path = find_weights(embedding.BACKBONE, download=False)
    except MissingWeights:
        pytest.skip("the pretrained weights are not cached")
    assert embedding.weights_digest(path) == embedding.PUBLISHED


def test_only_scans_may_be_stacks(manifest, tmp_path):
    data = manifest({"a.tif": skin(0), "b.tif": skin(1)})
    skin(0).save(tmp_path / "a.tif", save_all=True, append_images=[skin(2)])
    assert audit(data, scans=True).problems == []
    assert [problem.reason[:13] for problem in audit(data).problems] == ["holds 2 pages"]


def test_a_silent_hub_is_given_up_on(many, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr("distlesion.models.weights.find_weights", lambda *_: release.wait(60))
    monkeypatch.setattr(embedding, "PATIENCE", 0.05)
    skipped = audit(many).skipped
    release.set()
    assert "can reach the hub" in skipped[0]


def test_synthetic_data_needs_no_weights(many, monkeypatch):
    monkeypatch.setattr("distlesion.models.weights.find_weights", lambda *_: pytest.fail("asked for weights"))
    result = audit(replace(many, synthetic=True))
    assert (result.duplicates, result.skipped) == ([["000", "066"]], [])


def test_published_ham10000_pairs_are_matched(real_data):
    rows = read_csv(real_data / "tables/ham10000_duplicate_pairs.csv")
    pairs = [sorted([row["image_a"], row["image_b"]]) for row in rows]
    samples = [Sample(i, real_data / f"ham10000/images/{i}.jpg", "nv") for pair in pairs for i in pair]
    found = audit(Manifest(samples)).duplicates
    assert sum(any(set(pair) <= set(ids) for ids in found) for pair in pairs) >= 16
    assert len(found) >= 16  # 17 at most: two of the pairs show one lesion
