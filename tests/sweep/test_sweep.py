"""The space, the sampler and the stopping rule, with no network."""

import math

import pytest

from distlesion import UserError
from distlesion.methods.lesion.trials import trial_specs
from distlesion.methods.registry import load_recipe
from distlesion.settings.recipes import RECIPES, for_backbone
from distlesion.settings.schema import TuneConfig
from distlesion.sweep.sampling import importances
from distlesion.sweep.search import Search, run_in_turn
from distlesion.sweep.space import Choice, Range, candidate, own_values, read_space
from distlesion.sweep.trials import Trial, falls_behind, ranked

SPACE = "{train.lr: 1e-5 to 1e-1 log, train.balance: 0 to 1}"


def space_of(recipe, space, *settings):
    return read_space(load_recipe(recipe, [f"tune.space={space}", *settings]))


def peaked(values):
    """Best at a rate of 0.01. Nothing else matters."""
    height = 1 - abs(math.log10(values.get("train.lr", 0.002)) + 2) / 4
    for epoch in (1, 2, 3, 4):
        yield {"epoch": epoch, "progress": epoch / 4, "score": height * epoch / 4}


def searched(*settings, space=SPACE, objective=peaked, trials=()):
    config = load_recipe("demo", [f"tune.space={space}", *settings])
    search = Search(config, own := read_space(config), own_values(config, own), list(trials))
    run_in_turn(search, objective)
    return search


def curve(*scores, epochs=4, state="running"):
    steps = [{"epoch": n, "progress": n / epochs, "score": score} for n, score in enumerate(scores, 1)]
    return Trial(2, {}, state, steps)


@pytest.mark.parametrize("name", [path.stem for path in RECIPES.glob("*.yaml")])
def test_every_recipe_can_be_searched(name):
    config = load_recipe(name)
    assert len(read_space(config)) > 1
    if config.method != "oct":
        assert len({(spec.backbone, spec.fold, spec.condition) for spec in trial_specs(config)}) == 1


def test_the_forms_of_a_space():
    assert space_of("demo", "{train: {lr: 1e-4 to 1 log, epochs: 2 to 5}, augment.flips: [yes, no]}") == {
        "train.lr": Range(1e-4, 1.0, True),
        "train.epochs": Range(2, 5),
        "augment.flips": Choice((True, False)),
    }
    config = load_recipe("demo", {"tune.space": {"train.epoch_size": [None, 64]}})
    assert read_space(config) == {"train.epoch_size": Choice((None, 64))}


@pytest.mark.parametrize(
    ("recipe", "space", "message"),
    [
        ("demo", "{train.lrr: 0.1 to 1}", "did you mean train.lr"),
        ("demo", "{train.balance: 0 to 2}", "from 0 to 1"),
        ("demo", "{train.lr: 0.1}", "LOW to HIGH"),
        ("demo", "{train.lr: 0.1 to 0.01}", "lower number first"),
        ("demo", "{train.lr: [0.1, 1e-1]}", "fewer than two"),
        ("demo", "{train.balance: 0 to 1 log}", "above 0"),
        ("demo", "{train.epochs: 1 to 2.5}", "whole number"),
        ("demo", "{train.schedule: [cosine, cosin]}", "did you mean cosine"),
        ("demo", "{data.size: 64 to 128}", "list its choices"),
        ("demo", "{data.size: [32, 48, 64, 96], data.crop: [0.6, 0.7, 0.8, 1]}", "more than 12"),
        ("demo", "{seed: [1, 2]}", "split"),
        ("demo", "{split.test: 0.1 to 0.2}", "split"),
        ("demo", "{data.label_column: [a, b]}", "changes the data"),
        ("demo", "{ensemble.views: [1, 4]}", "would not measure"),
        ("demo", "{train.keep: [last, best]}", "always scores"),
        ("demo", "{train.l2: 0 to 0.1, train.weight_decay: 0 to 0.1}", "one penalty"),
        ("demo", "{}", "nothing to search"),
        ("isic2019-small", "{data.shades_of_grey: [true, false]}", "one segmenter"),
        ("isic2019-small", "{metadata.lr: 0.001 to 0.01}", "would not measure"),
        ("light-cnn", "{train.balance: 0 to 1}", "study.conditions"),
        ("oct", "{train.lr: 0.001 to 0.01}", "one U-Net"),
    ],
)
def test_a_bad_space_is_refused(recipe, space, message):
    with pytest.raises(UserError, match=message):
        space_of(recipe, space)


@pytest.mark.parametrize(
    ("recipe", "space", "idle", "active"),
    [
        ("demo", "{train.patience: 1 to 5}", "train.schedule=step", "train.schedule=plateau"),
        ("demo", "{train.step_epochs: 1 to 5}", "train.schedule=plateau", "train.schedule=step"),
        ("demo", "{train.max_epoch_size: 8 to 64}", "train.epoch_size=32", "train.epoch_size=null"),
        ("demo", "{grid.head_width: 8 to 64}", "grid.heads=[linear]", "grid.heads=[linear,se]"),
        ("demo", "{segment.margin: [0.1, 0.2]}", "segment.enabled=false", "segment.enabled=true"),
        (
            "light-cnn",
            "{augment.zoom: 0 to 0.2}",
            "study.conditions=[balanced]",
            "study.conditions=[balanced-augmented]",
        ),
    ],
)
def test_a_setting_is_searched_only_where_it_has_an_effect(recipe, space, idle, active):
    assert len(space_of(recipe, space, active)) == 1
    with pytest.raises(UserError, match="has no effect"):
        space_of(recipe, space, idle)


def test_a_given_setting_leaves_the_space():
    assert "train.lr" in read_space(load_recipe("quick"))
    for given in ("train.lr=0.01", "per_backbone={tf_efficientnet_b0.ns_jft_in1k: {train.lr: 0.01}}"):
        assert "train.lr" not in read_space(load_recipe("quick", [given]))
    assert "train.lr" not in read_space(load_recipe("isic2019", ["train.lr=0.01"]))
    with pytest.raises(UserError, match="keep one"):
        space_of("demo", SPACE, "train.lr=0.01")


def test_only_tried_backbones_give_up_their_own_values(tmp_path):
    first, tried, other = "resnet18", "resnet34", "resnet50"
    (recipe := tmp_path / "own.yaml").write_text(
        f"grid: {{backbones: [{first}, {tried}, {other}]}}\n"
        f"per_backbone: {{{tried}: {{train.epochs: 3, train.lr: 0.0006}}, {other}: {{train.lr: 0.0007}}}}"
    )
    config = candidate(
        load_recipe(recipe, [f"tune.backbones={tried}"]), {"train.lr": 0.02, "train.balance": 0.1}
    )
    own = [for_backbone(config, name).train for name in (first, tried, other)]
    assert [(train.lr, train.balance) for train in own] == [(0.02, 0.1), (0.02, 0.1), (0.0007, 0.1)]
    assert own[1].epochs == 3
    assert trial_specs(load_recipe("quick", ["grid.backbones=resnet18"]))[0].backbone == "resnet18"
    with pytest.raises(UserError, match="is not in grid"):
        read_space(load_recipe("quick", ["tune.backbones=resnet18"]))


def test_a_trial_stops_only_at_a_rung_and_below_the_median():
    tune, rivals = TuneConfig(), [curve(0.2, 0.3), curve(0.4, 0.5, 0.6), curve(0.6, 0.7, 0.8, 0.9)]
    assert falls_behind(curve(0.39), rivals, tune)
    assert not falls_behind(curve(0.4), rivals, tune)
    assert falls_behind(curve(0.9, 0.49), rivals, tune)
    assert not falls_behind(curve(0.9, 0.9, 0.0), rivals, tune)
    assert not falls_behind(curve(0.0), [], tune)
    assert not falls_behind(curve(0.0), rivals, TuneConfig(grace=1))


def test_trials_of_other_lengths_are_compared_at_the_same_share():
    rivals = [curve(0.3, 0.5, 0.7, 0.9), curve(0.99, epochs=1)]
    assert not falls_behind(curve(0.5, epochs=2), rivals, TuneConfig())
    assert falls_behind(curve(0.49, epochs=2), rivals, TuneConfig())
    assert not falls_behind(curve(0.1, 0.3, epochs=8), rivals, TuneConfig())


def test_a_stopped_trial_never_wins():
    stopped, complete = curve(0.9, state="stopped"), curve(0.1, 0.2, epochs=2, state="complete")
    assert ranked([stopped, complete, curve(1.0)]) == [complete, stopped]


def test_the_search_finds_a_peak_and_what_mattered():
    search = searched("tune.trials=24")
    assert search.trials[0].values == {} and search.trials[0].state == "complete"
    assert 0.005 < ranked(search.trials)[0].values["train.lr"] < 0.02
    assert sum(trial.state == "stopped" for trial in search.trials) > 6
    assert importances(search.space, search.own, search.trials)["train.lr"] > 0.7


def test_an_extended_search_is_the_search_that_was_never_broken():
    def values(search):
        return [(trial.values, trial.state) for trial in search.trials]

    whole = searched("tune.trials=9")
    assert values(searched("tune.trials=9", trials=searched("tune.trials=3").trials)) == values(whole)
    assert values(searched("tune.trials=9", "seed=1"))[1:] != values(whole)[1:]


def test_a_small_space_is_tried_once():
    search = searched(space="{train.batch_size: [8, 16, 32]}")
    assert sorted((search.own | t.values)["train.batch_size"] for t in search.trials) == [8, 16, 32]
    assert search.finished


def test_an_error_ends_one_trial_which_the_next_command_tries_again():
    def broken(values):
        if not values:
            raise MemoryError
        return peaked(values)

    trials = searched("tune.trials=3", objective=broken).trials
    assert [trial.failure for trial in trials] == ["MemoryError", None, None]
    again = searched("tune.trials=3", trials=trials).trials[0]
    assert (again.state, again.failure) == ("complete", None)
