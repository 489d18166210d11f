import pytest

from tests.scalesets.actions_service import ActionsService
from tests.scalesets.box import ONE_GPU, Box
from tests.scalesets.run_service import installed_runner


@pytest.fixture
def user():
    return "current"


@pytest.fixture
def github():
    with ActionsService() as service:
        yield service


@pytest.fixture
def box(project, github, user):
    """It has one device and one scale set, until a test declares others."""
    if not installed_runner():
        pytest.skip("needs actions-runner")
    project.use_sandbox(user)
    project.declare_devices(1, ONE_GPU)
    with Box(project, github) as made:
        yield made
