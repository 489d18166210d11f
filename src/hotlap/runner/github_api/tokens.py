"""The token that Hotlap makes for a job, which only that job's API accepts."""

import os

_PREFIX = "ghs_hotlap"


def new_job_token() -> str:
    return _PREFIX + os.urandom(15).hex()


def is_job_token(token: str) -> bool:
    """Of this job or of any other."""
    return token.startswith(_PREFIX)


def for_other_hosts(token: str) -> str:
    """They would refuse a job's token, even for what they give to anyone."""
    return "" if is_job_token(token) else token
