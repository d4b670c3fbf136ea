import os
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from distlesion.data.synthetic import write_lesions
from distlesion.reporting import figures

# Test processes share the cores, so PyTorch's idle threads should sleep rather than spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DISTLESION_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def undrawn_charts():
    """Drawing takes seconds for a report, so charts are blank unless a test asks for `drawn_charts`."""
    draw, figures.draw = figures.draw, lambda chart, synthetic: {"svg": b"<svg></svg>"}
    return draw


@pytest.fixture
def drawn_charts(undrawn_charts, monkeypatch):
    monkeypatch.setattr(figures, "draw", undrawn_charts)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which holds ham10000/ and tables/."""
    if not os.environ.get("DISTLESION_DATA"):
        pytest.skip("DISTLESION_DATA is not set")
    return Path(os.environ["DISTLESION_DATA"])


@pytest.fixture(scope="session")
def lesions(tmp_path_factory):
    """A small synthetic set in the HAM10000 layout. Tests that change it work on a copy."""
    return write_lesions(tmp_path_factory.mktemp("data") / "lesions", lesions=60, width=64)


@pytest.fixture(params=sorted(Path(__file__).parent.glob("released/*.tar.xz")), ids=lambda path: path.name)
def released(request, tmp_path):
    """A folder of what a released version saved, for a test to change. `released/write.py` made it."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


@pytest.fixture(scope="session")
def shared_ray(private_cache, tmp_path_factory):
    """Two CPUs and four logical GPUs."""
    from distlesion.execution.session import LocalRay

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with (
        (tmp_path_factory.mktemp("ray") / "log").open("w") as log,
        closing(LocalRay(log, num_cpus=2, num_gpus=4)) as local,
    ):
        local.wait()
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay in one process, to share their fixtures, and so do all that need Ray.

    The shared Ray's idle processes would slow the other tests, so its tests run last.
    """
    items.sort(key=lambda item: ("shared_ray" in item.fixturenames, "own_ray" in item.fixturenames))
    for item in items:
        needs_ray = {"shared_ray", "own_ray"} & set(item.fixturenames)
        item.add_marker(pytest.mark.xdist_group("ray" if needs_ray else item.module.__name__))
