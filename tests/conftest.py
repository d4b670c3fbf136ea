import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DISTLESION_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which holds ham10000/ and tables/."""
    if not os.environ.get("DISTLESION_DATA"):
        pytest.skip("DISTLESION_DATA is not set")
    return Path(os.environ["DISTLESION_DATA"])
