"""`--quick` runs a sample of the tests that reaches every package.

It leaves out what is costly: property tests, those marked `slow`, and any test with a fixture that
is shared between tests, as services and downloads are. Of the tests that start Hotlap in a
`project`, it keeps the first in each file. All the others stay.
"""

import pytest


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run a sample from every package")


@pytest.hookimpl(tryfirst=True)  # so that -k chooses from the sample, and does not change it
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--quick"):
        return
    cheap = [item for item in items if not _is_costly(item)]
    firsts = {item.path: item for item in reversed(cheap) if "project" in item.fixturenames}
    kept = {item for item in cheap if "project" not in item.fixturenames} | {*firsts.values()}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _is_costly(item):
    is_property = hasattr(item.function, "hypothesis")
    fixtures = (defined[-1] for defined in item._fixtureinfo.name2fixturedefs.values())
    own = (one for one in fixtures if one.func.__module__.startswith("tests."))
    is_sharing = any(one.scope != "function" for one in own)
    return is_property or is_sharing or bool(item.get_closest_marker("slow"))
