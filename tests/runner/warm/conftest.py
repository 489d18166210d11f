import os
import re

import pytest

from tests.project import Project, job

CHECKOUT = "- uses: actions/checkout@v4\n"


class WarmProject(Project):
    """Every step counts as slow. Steps report by printing lines that start with `>`."""

    def prepare(self, user):
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            pytest.skip("needs /dev/fuse")
        self.use_sandbox(user)
        self.home = self.user_home / "state"  # As usual, the layers lie in what they are laid over.
        self.env |= {"HOTLAP_HOME": str(self.home), "HOTLAP_WARM_THRESHOLD": "0s"}

    def steps(self, *steps, **keys):
        """After a checkout. Each is a step in YAML, or else a script."""
        written = (one if one.startswith("- ") else f"- run: |\n    {one}" for one in steps)
        self.workflow(job(CHECKOUT + "\n".join(written), **keys))

    def warm(self, *arguments, status=0, env=None):
        return self.said(self.hotlap("run", "--warm", *arguments, env=env), status)

    def said(self, outcome, status=0):
        assert outcome.status == status, outcome.text
        outcome.said = re.findall(r"(?m)^\[[^]]+\] >(.*)$", outcome.text)
        return outcome

    @property
    def layers(self):
        return sorted((self.home / "layers").glob("*-*-*"))


@pytest.fixture
def project(tmp_path, request):
    with WarmProject(tmp_path) as made:
        made.prepare(getattr(request, "param", "current"))
        yield made
