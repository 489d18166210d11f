import asyncio
import contextlib

import pytest

from hotlap.common.tasks import CancelScope


def done():
    (future := asyncio.Future()).set_result(None)
    return future


async def forever():
    await asyncio.Event().wait()


@pytest.mark.parametrize("by_time", [True, False])
def test_a_scope_cancels_its_block_and_nothing_after_it(by_time):
    async def work():
        with CancelScope(0, {}) if by_time else CancelScope(600, {done(): lambda: True}) as scope:
            await forever()
        await asyncio.sleep(0)
        return scope.cancelled, scope.timed_out, asyncio.current_task().cancelling()

    assert asyncio.run(work()) == (True, by_time, 0)


def test_a_future_that_no_longer_counts_or_comes_too_late_cancels_nothing():
    async def work():
        with CancelScope(None, {done(): lambda: False}) as ignored:
            await asyncio.sleep(0.01)
        with CancelScope(0, {done(): lambda: True}) as late:
            pass
        await asyncio.sleep(0.01)
        return ignored.cancelled, late.cancelled

    assert asyncio.run(work()) == (False, False)


def test_a_second_cause_does_not_cut_the_clean_up_short():
    async def work():
        second, cleaned = asyncio.Future(), False
        with CancelScope(0, {second: lambda: True}) as scope:
            try:
                await forever()
            finally:
                second.set_result(None)
                await asyncio.sleep(0.01)
                cleaned = True
        return cleaned, scope.timed_out

    assert asyncio.run(work()) == (True, True)


@pytest.mark.parametrize("inner_seconds", [None, 0])
@pytest.mark.parametrize("caught", [(), (asyncio.CancelledError,)])
def test_an_outer_scope_ends_its_whole_block_whatever_an_inner_one_does(inner_seconds, caught):
    async def work():
        went_on = False
        with CancelScope(None, {done(): lambda: True}) as outer:
            with CancelScope(inner_seconds, {}), contextlib.suppress(*caught):
                await forever()
            went_on = True
        return outer.cancelled, went_on, asyncio.current_task().cancelling()

    assert asyncio.run(work()) == (True, False, 0)


def test_an_error_of_the_clean_up_is_not_hidden():
    async def work():
        with CancelScope(0, {}):
            try:
                await forever()
            finally:
                raise ValueError("cannot clean up")

    with pytest.raises(ValueError, match="cannot clean up"):
        asyncio.run(work())
