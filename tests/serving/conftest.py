import pytest

from tests.support.explain import trained, trained_on_scans


@pytest.fixture(scope="module")
def run(lesions):
    return trained(lesions)[0]


@pytest.fixture(scope="module")
def photo(lesions):
    return lesions / "images" / "synthetic_00000.jpg"


@pytest.fixture(scope="module")
def oct_run(lesions):
    run, data = trained_on_scans(lesions)
    return run, min(data.glob("images/*"))
