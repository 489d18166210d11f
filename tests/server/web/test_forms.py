"""No button does harm when it is pressed twice, late, or on a page that is out of date."""

import re

import pytest
from playwright.sync_api import expect

from tests.project import wait_for
from tests.server.serving import NAME, TOKEN

RELEASE = """
name: Release
on:
  workflow_dispatch:
    inputs:
      seed: {type: number, default: 7}
      epochs: {type: number, default: 3}
jobs:
  staging: &deploy
    runs-on: self-hosted
    environment: prod
    steps:
      - run: |
          echo $GITHUB_JOB ${{ github.event.inputs.seed }} ${{ inputs.epochs }} >> ${{ vars.TRACE }}
          exec sleep 600
      - if: always()
        run: echo tidying >> ${{ vars.TRACE }}; exec sleep 600
  production: *deploy
"""
QUICK_FAILURE = """
name: Quick
on: workflow_dispatch
jobs:
  a:
    runs-on: self-hosted
    steps:
      - run: seq 100; until grep -q go ${{ vars.TRACE }}; do sleep 0.05; done
      - run: seq 100; echo the last words; exit 1
"""


@pytest.fixture(scope="module")
def release(site):
    site.project.git("checkout", "-qb", "release")
    site.project.workflow(RELEASE, "release.yml")
    site.project.workflow(QUICK_FAILURE, "quick.yml")
    site.project.workflow("on: workflow_dispatch\njobs: {a: {stpes: []}}", "broken.yml")
    site.project.commit()
    site.project.git("checkout", "-q", "main")


def send_twice(tab, button):
    """As a double click on a slow server does. Gives where each ended up."""
    return button.evaluate("""button => Promise.all([1, 2].map(async () => {
        const body = new URLSearchParams(new FormData(button.form, button));
        const answer = await fetch(button.form.action, {method: "POST", body});
        return [answer.status, answer.url];
    }))""")


def test_dispatch_approve_cancel_and_rerun_are_safe_to_press_twice(tab, site, release):
    site.project.trace_file.write_text("")
    tab.goto("/dispatch?ref=release")
    expect(tab.locator("main")).to_contain_text('broken.yml:2:12: unexpected key "stpes"')
    tab.get_by_text("release.yml").click()
    tab.get_by_label("seed").fill("1234567890123456")
    tab.locator("[open]").get_by_label("epochs").fill("")
    first, second = send_twice(tab, tab.get_by_role("button", name="Run Release"))
    assert first == second and len(site.get("runs", workflow="Release")) == 1
    tab.goto("/")
    expect(tab.locator(".run").first).to_contain_text("awaiting approval")
    tab.goto(first[1])
    expect(tab.locator("#inputs")).to_have_text(re.compile("seed 1234567890123456\\s*epochs 3"))
    expect(tab.get_by_role("button", name="Approve")).to_have_count(2)

    place = tab.get_by_role("button", name="Approve").first.bounding_box()
    with tab.expect_navigation():
        tab.mouse.click(place["x"] + 5, place["y"] + 5)
    tab.mouse.click(place["x"] + 5, place["y"] + 5)
    assert wait_for(lambda: site.project.trace) == ["staging 1234567890123456 3"]
    assert [one["name"] for one in site.get("queue")] == ["production"]

    send_twice(tab, tab.get_by_role("button", name="Cancel run"))
    expect(tab.locator("#cancelling")).to_contain_text("HOTLAP_TOKEN is cancelling this run")
    expect(tab.get_by_role("button", name="Cancelling…")).to_be_disabled()
    wait_for(lambda: "tidying" in site.project.trace)
    run = int(first[1].rpartition("/")[2])
    assert site.http.post(f"/runs/{run}/cancel", data={}).status_code == 303
    assert [one["stop"] for one in site.get(f"runs/{run}/attempts")] == [1]
    tab.once("dialog", lambda dialog: dialog.accept())
    tab.get_by_role("button", name="Kill it now").click()
    assert site.ended(run)["conclusion"] == "cancelled"

    again = send_twice(tab, tab.get_by_role("button", name="Rerun all jobs"))
    assert again == [[200, f"{site.url}/runs/{run + 1}"]] * 2
    tab.reload()
    tab.get_by_role("button", name="Rerun all jobs").click()
    expect(tab.get_by_role("alert")).to_contain_text(f"run {run + 1} is still going")
    expect(tab).to_have_url(first[1])
    site.post(f"runs/{run + 1}/cancel")


def test_a_log_is_followed_into_a_quick_failure_and_a_link_outlasts_signing_in(tab, site, release):
    run = site.post("dispatches", repository=NAME, workflow="quick.yml", ref="release")["id"]
    wait_for(lambda: (jobs := site.run(run)["jobs"]) and jobs[0]["steps"])
    tab.goto(f"/runs/{run}/jobs/1")
    expect(tab.locator(".line").last).to_contain_text("100")
    expect(tab.locator(".line").last).to_be_in_viewport()
    site.project.trace_file.write_text("go")
    expect(tab.locator(".line", has_text="the last words")).to_be_in_viewport()

    tab.context.clear_cookies()
    tab.goto("/healthz")
    tab.goto(f"/runs/{run}/jobs/1#S3L42")
    tab.get_by_label("Token").fill(TOKEN)
    tab.keyboard.press("Enter")
    expect(tab.locator(".chosen .text")).to_have_text("42")


def test_back_shows_the_filter_of_the_page_that_it_leads_to(tab):
    tab.goto("/?q=speed")
    tab.get_by_label("Search titles").fill("nothing")
    with tab.expect_navigation():
        tab.keyboard.press("Enter")
    tab.go_back()
    expect(tab.get_by_label("Search titles")).to_have_value("speed")


def test_settings_warn_before_a_loss_and_keep_what_was_typed(tab, site):
    asked = []
    tab.on("dialog", lambda one: (asked.append(one.message), one.dismiss()))
    site.post("tokens", name="bot")
    tab.goto("/settings")
    tab.get_by_role("button", name="Revoke HOTLAP_TOKEN").click()
    tab.get_by_label("Name of the secret").fill("hotlap_webhook_secret")
    tab.get_by_label("Value").fill("another")
    tab.get_by_role("button", name="Set the secret").click()
    assert ["last admin token" in asked[0], asked[1].startswith("Replace HOTLAP_WEB")] == [True] * 2

    site.http.delete("/api/v1/tokens/bot")
    site.post("tokens", name="bot")
    tab.get_by_role("button", name="Revoke bot").evaluate("button => button.dataset.confirm = ''")
    tab.get_by_role("button", name="Revoke bot").click()
    expect(tab.get_by_role("alert")).to_contain_text("a newer token has its name")
    assert "bot" in [one["name"] for one in site.get("tokens")]
    tab.get_by_label("Name of the token").fill("bot")
    tab.get_by_role("button", name="Make a token").click()
    expect(tab.get_by_role("alert")).to_contain_text('there is a token "bot" already')
    expect(tab.get_by_label("Name of the token")).to_have_value("bot")
