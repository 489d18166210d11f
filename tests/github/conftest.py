import pytest

from tests.github.stand_in import GitHub


@pytest.fixture
def github():
    with GitHub() as stand_in:
        yield stand_in
