import itertools
import runpy

import numpy as np
import pytest

from distlesion import UserError
from distlesion.data.dataset import Dataset
from distlesion.data.splits import Split
from distlesion.methods.lesion.specs import list_classifiers
from distlesion.methods.registry import load_recipe
from distlesion.training.cohorts import Cost, Devices, groups_of_head, plan_cohorts
from distlesion.workflow.planning import Plan

GB = 2**30


def costs_of(*settings, seconds=1000.0):
    return {
        spec: Cost(seconds, GB // 10, GB // 10, 1)
        for spec in list_classifiers(load_recipe("regnet-chi2", settings))
    }


@pytest.mark.parametrize("seed", range(10))
def test_every_network_is_placed_once_within_memory_and_devices_finish_together(seed):
    rng = np.random.default_rng(seed)
    costs = {spec: Cost(rng.lognormal(5), *rng.integers(GB // 10, 3 * GB, 2), 1) for spec in costs_of()}
    gpus = int(rng.integers(1, 9))
    schedule = plan_cohorts(costs, Devices(4 * gpus, gpus, 16 * GB, 4))
    assert sorted(spec.name for cohort in schedule.cohorts for spec in cohort.specs) == sorted(
        u.name for u in costs
    )
    for cohort in schedule.cohorts:
        assert sum(costs[spec].state + costs[spec].activations for spec in cohort.specs) <= 16 * GB
    seconds = [cost.seconds for cost in costs.values()]
    assert schedule.parallel == gpus
    assert schedule.seconds <= 1.1 * max(sum(seconds) / gpus, max(seconds))


@pytest.mark.parametrize(("settings", "threads"), [([], 4), (["compute.threads=1"], 1)])
def test_without_its_gpu_a_cohort_computes_on_the_loaders_cores(settings, threads):
    cohort = plan_cohorts(costs_of(*settings), Devices(4, 1, 16 * GB, 4)).cohorts[0]
    assert (cohort.loaders, cohort.on_cpu().loaders, cohort.on_cpu().threads) == (3, 0, threads)


def test_a_cohort_holds_only_networks_that_take_the_same_batches():
    own = "per_backbone={regnetx_002: {data.size: 64}}"
    costs = costs_of("grid.backbones=[regnetx_002,regnety_002]", "split.protocol=kfold", "split.folds=2", own)
    cohorts = plan_cohorts(costs, Devices(1, 0, 8 * GB, 1)).cohorts
    assert [len({(u.fold, u.config.data.size) for u in cohort.specs}) for cohort in cohorts] == [1] * 4


def test_spare_cores_become_threads_and_resuming_keeps_their_number():
    costs, devices = costs_of("grid.backbones=[regnety_002]"), Devices(8, 0, 8 * GB, 8)
    assert [cohort.threads for cohort in plan_cohorts(costs, devices).cohorts] == [2] * 4
    finished = [spec.name for spec in costs][:3]
    assert [cohort.threads for cohort in plan_cohorts(costs, devices, finished).cohorts] == [2]


def test_little_memory_runs_fewer_cohorts_at_once():
    assert plan_cohorts(costs_of(), Devices(16, 0, 3 * GB, 16)).parallel == 2


def test_no_more_worker_groups_open_than_the_head_has_memory_for():
    """Eight nodes of 7 cores, as in k8s/. Only one worker of 4 threads would fit on each."""
    costs = costs_of("grid.pretrained=false")

    def plan(head):
        devices = Devices(56, 0, 999 * GB, 7, groups_of_head(head))
        return Plan(list(costs), Dataset(Split([]), {}), devices, [plan_cohorts(costs, devices)], {}, None, 0)

    (schedule,) = plan(16 * GB).schedules
    assert schedule.parallel == schedule.parallel_on(999) == 14
    assert {cohort.threads for cohort in schedule.cohorts} == {3}
    assert "the head has memory for no more" in plan(16 * GB).describe()
    (schedule,) = plan(128 * GB).schedules
    assert (schedule.parallel, schedule.parallel_on(112)) == (56, 112)
    assert "the head" not in plan(128 * GB).describe()
    assert plan(GB).schedules[0].parallel == 1


def test_only_long_networks_on_a_gpu_are_compiled():
    devices = Devices(8, 1, 80 * GB, 8)
    assert not plan_cohorts(costs_of(seconds=30), devices).cohorts[0].compiled
    assert len(plan_cohorts(costs_of(seconds=1e5), devices).cohorts[0].compiled) == 96
    assert not plan_cohorts(costs_of("compute.compile=false", seconds=1e5), devices).cohorts[0].compiled
    assert not plan_cohorts(costs_of(seconds=1e5), Devices(8, 0, 80 * GB, 8)).cohorts[0].compiled


@pytest.mark.parametrize("setting", ["train.workers=4", "compute.threads=3"])
def test_a_request_that_cannot_fit_is_refused(setting):
    with pytest.raises(UserError, match="do not fit 2 CPU cores"):
        plan_cohorts(costs_of(setting), Devices(2, 0, 8 * GB, 2))


def test_little_work_starts_few_worker_groups():
    assert plan_cohorts(costs_of(seconds=0.01), Devices(16, 0, 99 * GB, 16)).parallel == 1


def test_the_simulated_grid_ends_within_a_tenth_of_the_lower_bound(pytestconfig):
    scheduling = runpy.run_path(pytestconfig.rootpath / "experiments" / "scheduling.py")
    costs = scheduling["grid_costs"]()
    assert len(costs) == 96
    for gpus, memory in itertools.product((8, 32), (16 * GB, 80 * GB)):
        assert 0 <= scheduling["simulate"](costs, gpus, memory)["over"] < 0.1
