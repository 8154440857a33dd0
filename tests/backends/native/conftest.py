import pytest

from sanlite.backends import native


@pytest.fixture(autouse=True)
def compiled():
    if native._NOT_BUILT:
        pytest.skip(native._NOT_BUILT)
