import pytest

from tests.release.installation import RELEASES, unpack


@pytest.fixture(scope="session", params=RELEASES, ids=lambda commit: commit[:7])
def release(request, tmp_path_factory):
    """The folder with a release's code."""
    return unpack(request.param, tmp_path_factory.mktemp("release"))
