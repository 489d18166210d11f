"""Calls `plan` and `run` with the keywords that it is given, and prints what they say."""

import json
import sys

import hotlap

keywords = json.loads(sys.argv[1])
planned, done = hotlap.plan(**keywords), hotlap.run(**keywords)
print(
    json.dumps(
        {
            "planned": [job.name for one in planned.workflows for job in one.jobs],
            "ran": [f"{job.name}: {job.conclusion}" for one in done.runs for job in one.jobs],
        }
    )
)
