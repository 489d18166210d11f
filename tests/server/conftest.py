import pytest

from tests.server.hub import Hub


@pytest.fixture
def hub(project):
    with Hub(project) as stand_in:
        yield stand_in
