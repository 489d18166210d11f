"""Fires the default branch's schedules: each time once; after an outage, the last one missed."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from hotlap.store.server.deliveries import Cursors, Delivery, Inbox
from hotlap.workflow.model import Schedule, Workflow

_LEAST_INTERVAL = timedelta(minutes=5)  # GitHub's
_LONGEST_OUTAGE = timedelta(days=31)


def fire_due(
    repository: str, workflows: Iterable[Workflow], cursors: Cursors, inbox: Inbox, now: datetime
) -> None:
    """To be called inside a transaction. A schedule is next due after its cursor's time."""
    if inbox.is_pending(repository, "schedule"):  # The remote is down, and they must not pile up.
        return
    known = cursors.all()
    schedules = {
        f"{workflow.path} {schedule.cron} {schedule.timezone}".strip(): (workflow.path, schedule)
        for workflow in workflows
        if "schedule" in workflow.triggers
        for schedule in workflow.triggers["schedule"].schedules
    }
    for name in known.keys() - schedules.keys():
        cursors.drop(name)
    for name, (path, schedule) in schedules.items():
        if name not in known:
            cursors.put(name, now.timestamp())
        elif due := last_due(schedule, datetime.fromtimestamp(known[name], UTC), now):
            delivery = Delivery("schedule", {"schedule": schedule.cron}, only=path)
            inbox.add(repository, f"{name} at {due.isoformat()}", delivery)
            cursors.put(name, (due + _LEAST_INTERVAL).timestamp() - 1)


def last_due(schedule: Schedule, after: datetime, until: datetime) -> datetime | None:
    due = None
    try:
        start = max(after, until - _LONGEST_OUTAGE).astimezone(ZoneInfo(schedule.timezone or "UTC"))
        for time in (one.astimezone(UTC) for one in CronSim(schedule.cron, start)):
            if time > until:
                break
            due = time if time > after else due
    except (CronSimError, ZoneInfoNotFoundError, ValueError):
        return None  # `hotlap check` reports it.
    return due
