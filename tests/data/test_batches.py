import pickle

import numpy as np
import pytest

from distlesion import UserError
from distlesion.data.batches import Batches
from distlesion.data.dataset import File, Source, decode_shard
from distlesion.data.preparation import Preparation
from distlesion.data.sampling import class_shares, draw_epoch, steps_per_epoch
from distlesion.data.store import Pixels, Store
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.registry import load_recipe


@pytest.fixture
def pixels(tmp_path):
    store, digests = Store(tmp_path.name), [f"d{index}" for index in range(9)]
    images = np.random.default_rng(0).integers(256, size=(9, 32, 32, 3), dtype=np.uint8)
    store.write(digests[:4], images[:4])
    store.write(digests[4:], images[4:])
    return Pixels(store, digests), images


def batches(pixels, *settings, **place):
    config = load_recipe(
        "regnet-chi2", ["data.size=32", "train.batch_size=4", "train.epoch_size=null", *settings]
    )
    return Batches(
        pixels, np.array([0] * 6 + [1] * 3), 2, list_classifiers(config)[0].batch_settings, **place
    )


def test_the_store_gives_back_its_pixels_and_travels_without_them(pixels):
    stored, images = pixels
    np.testing.assert_array_equal(stored.stack(range(9)), images)
    assert len(pickle.dumps(stored)) < images[0].nbytes


def test_a_truncated_shard_counts_as_missing(pixels):
    stored, _ = pixels
    shard = max(stored.store.folder.glob("*.arrow"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:5000])
    assert sorted(stored.store.images()) == ["d0", "d1", "d2", "d3"]


def test_a_file_that_changed_since_it_was_hashed_is_not_stored(lesions, tmp_path):
    store = Store(tmp_path.name)
    with pytest.raises(UserError, match="changed"):
        decode_shard(store, Preparation(32), [Source(File(next((lesions / "images").iterdir()), "0" * 64))])
    assert not store.images()


def test_augmentation_differs_between_epochs_and_repeats_within_one(pixels):
    one_image = Pixels(pixels[0].store, ["d0"] * 9)
    first, again = batches(one_image), batches(one_image)
    seen = [image.numpy().tobytes() for index in range(3 * first.steps) for image in first[index][0]]
    assert len(set(seen)) == len(seen) == 24
    assert again[4][0].equal(first[4][0])


def test_ranks_share_out_the_batch_of_a_single_worker(pixels):
    whole = batches(pixels[0])[1]
    for rank in range(2):
        images, labels = batches(pixels[0], rank=rank, ranks=2)[1]
        assert images.equal(whole[0][rank::2]) and labels.equal(whole[1][rank::2])


@pytest.mark.parametrize("size", [2, 5, 9, 13])
def test_every_batch_is_full(pixels, size):
    stream = batches(pixels[0], f"train.epoch_size={size}").stream(range(2), processes=0, pin=False)
    assert {len(images) for images, _ in stream} == {4}


@pytest.mark.parametrize(
    ("rows", "size", "steps"), [(100, None, 62), (3200, None, 200), (10**5, None, 225), (9, 64, 4)]
)
def test_the_bounds_on_an_epoch_give_way_to_its_size(rows, size, steps):
    assert steps_per_epoch(load_recipe("quick", {"train.epoch_size": size}).train, rows) == steps


def test_labels_stay_with_their_images(pixels):
    stored, images = pixels
    plain = ("augment={flips: false, rotate: 0, shift: 0, zoom: 0, contrast: 0}",)
    for image, label in zip(*batches(stored, *plain)[0], strict=True):
        (row,) = np.flatnonzero((images == image.numpy()).all((1, 2, 3)))
        assert label == (row >= 6)


@pytest.mark.parametrize("seed", range(10))
def test_classes_are_drawn_in_their_shares_and_their_images_in_turn(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, 3], 200, p=[0.8, 0.15, 0.05])
    shares, size = class_shares(labels, 4, rng.choice([0, 0.5, 1])), int(rng.integers(2, 500))
    epochs = [draw_epoch(labels, shares, size, seed, epoch) for epoch in range(5)]
    for rows in epochs:
        assert len(rows) == size
        assert np.abs(np.bincount(labels[rows], minlength=4) - shares * size).max() < 1
    uses = np.bincount(np.concatenate(epochs), minlength=200)
    assert all(np.ptp(uses[labels == label]) <= 1 for label in set(labels))
