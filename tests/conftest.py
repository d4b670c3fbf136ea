import os
from pathlib import Path

import pytest

from distlesion.data.synthetic import write_lesions


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["DISTLESION_CACHE"] = str(tmp_path_factory.mktemp("cache"))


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
