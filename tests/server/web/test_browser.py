import re
import time

from playwright.sync_api import expect

from hotlap.bench import results as measured
from hotlap.bench.history import records as benchmarks
from hotlap.server.vault import Vault
from hotlap.store.database import Database
from hotlap.store.reports import origin_of
from hotlap.testing.history import stored as tests
from hotlap.testing.results import CaseAttempt, CaseResult, SuiteReport
from tests.server.serving import NAME, TOKEN
from tests.server.web.samples import BRANCH, LINES, MARKUP


def test_from_signing_in_to_the_failing_line_by_keyboard_alone(tab, site):
    tab.context.clear_cookies()
    tab.goto("/workers")
    for token in ("wrong", TOKEN):
        expect(tab.get_by_label("Token")).to_be_focused()
        with tab.expect_navigation():
            tab.keyboard.type(f"{token}\n")
    expect(tab).to_have_url("/workers")

    def press(*keys):
        with tab.expect_navigation():
            for key in keys:
                tab.keyboard.press(key)

    press("g", "r")
    press("/", *"speed", "Enter")
    press("j", "Enter")
    expect(tab.locator("h1")).to_contain_text("Speed up")
    expect(tab.locator("#why")).to_contain_text("CUDA out of memory")
    press("j", "j", "k", "j", "Enter")
    expect(tab.locator("h1")).to_have_text("test")
    expect(tab.locator("#why pre")).to_be_visible()
    tab.keyboard.press("e")
    expect(tab.locator(".chosen")).to_contain_text("torch.OutOfMemoryError")
    expect(tab.locator(".chosen")).to_be_in_viewport()

    tab.keyboard.type("/BATCH 15000\n")
    expect(tab.locator("#hits [role=status]")).to_contain_text("11 lines")
    expect(tab.locator(".chosen .text")).to_have_text("batch 15000 done")
    tab.keyboard.press("Escape")
    tab.keyboard.type("nnN")
    expect(tab.locator(".chosen .text")).to_have_text("batch 150000 done")
    tab.keyboard.press("?")
    expect(tab.locator("#keys")).to_be_visible()

    light = tab.evaluate("getComputedStyle(document.body).backgroundColor")
    press("Escape", "t", "u")
    expect(tab.locator("html")).to_have_attribute("data-theme", "dark")
    expect(tab.locator("body")).not_to_have_css("background-color", light)


def test_a_long_log_comes_a_window_at_a_time_with_links_folds_and_colours(tab, site):
    jobs = f"/runs/{site.eventful}/jobs"
    step = site.run(site.eventful)["jobs"][1]["steps"][0]["number"]
    tab.goto(f"{jobs}/{site.jobs['test']}#S{step}L100000")
    expect(tab.locator(".chosen .text")).to_have_text("batch 100000 done")
    expect(tab.locator(".chosen")).to_be_in_viewport()
    tab.get_by_role("button", name="Show from line 1", exact=True).click()
    tab.locator(f"#S{step}L2 .n").click()
    expect(tab).to_have_url(re.compile(f"#S{step}L2$"))
    tab.get_by_role("button", name=f"Show up to line {LINES + 2:,}").click()
    expect(tab.locator(".line.error")).to_contain_text("exit code 1")
    numbers = [int(text) for text in tab.locator(".line .n").all_text_contents()]
    assert numbers == sorted(set(numbers)) and len(numbers) < 2000

    tab.goto(f"{jobs}/{site.jobs['build']}")
    linked = tab.locator(".lines").get_by_text("linked", exact=True)
    expect(linked).to_have_css("font-weight", "700")
    red, green, blue = map(
        int, re.findall(r"\d+", linked.evaluate("e => getComputedStyle(e).color"))
    )
    assert green > max(red, blue)
    expect(tab.get_by_text("package 50")).to_have_count(0)
    tab.locator(".fold > summary .text").click()
    expect(tab.get_by_text("package 50")).to_be_visible()


def store_results(site):
    database = Database(site.project.home)
    origin = origin_of(database, site.eventful, site.jobs["test"])
    flaky = CaseResult(
        f"test_flaky[{MARKUP}]",
        (CaseAttempt("failed", 1, MARKUP), CaseAttempt("passed", 1)),
        mark="new",
    )
    tests.record(
        database,
        origin,
        SuiteReport(results=[flaky, CaseResult("test_slow", (CaseAttempt("passed", 90),))]),
    )
    for commit in range(30):
        latency = {
            "abs_latency": measured.metric(
                "abs_latency", 10 + 5 * (commit >= 20) + commit % 3 / 100
            )
        }
        result = measured.CellResult(measured.Cell(model=MARKUP), "pass", latency)
        when = time.time() - 30 + commit
        sweep = measured.Sweep(
            results=(result,), commit=f"{commit:07}", committed=when, ref=origin.ref
        )
        benchmarks.store_sweep(database, origin.identity, sweep)
    database.close()


def test_every_page_shows_its_facts_as_text_and_fits_a_phone(tab, site):
    store_results(site)
    run = f"/runs/{site.eventful}"
    tab.set_viewport_size({"width": 375, "height": 700})
    for address, facts in {
        "/": [MARKUP, BRANCH],
        run: [f"deprecated {MARKUP}", "<script id=leaked>", "0.25", "report", "passed on a retry"],
        f"{run}/jobs/{site.jobs['build']}": [f"linked {MARKUP}", f"Install {MARKUP}", "ops.py:3"],
        f"/grid?branch={BRANCH}": [f"build {MARKUP}", "✕"],
        "/tests": [f"test_flaky[{MARKUP}]", "1 of 1", "1m 30s"],
        "/tests?test=flaky": [MARKUP, BRANCH],
        "/benchmarks": [MARKUP, "worse +50.0%", "after 0000019, by 0000020"],
        "/workers": ["Nothing is waiting", "idle"],
        "/usage": [f"CI {MARKUP}", "GPU hours"],
        "/settings": ["HOTLAP_WEBHOOK_SECRET"],
        "/api": ["/api/v1/runs/{run}"],
        f"/tests?repository={MARKUP}": [f'"{MARKUP}" has no results'],
    }.items():
        policy = tab.goto(address).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        text = " ".join(tab.locator("main").text_content().split())
        assert [fact for fact in facts if fact not in text] == [], address
        assert tab.locator("#leaked, u, main script").count() == 0, address
        assert tab.evaluate("document.documentElement.scrollWidth") == 375, address
    tab.goto(run)
    expect(tab.locator("#graph .node")).to_have_count(2)
    assert [one["flakes"] for one in site.get("tests/flaky")] == [1]
    (series,) = site.get("benchmarks")
    assert [step["index"] for step in site.get(f"benchmarks/{series['id']}")["steps"]] == [20]


def test_dispatch_approve_follow_cancel_and_rerun(tab, site):
    tab.goto("/dispatch")
    tab.get_by_label("Branch or tag").fill("nowhere")
    expect(tab.get_by_role("button", name="Run By hand")).to_be_disabled()
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("alert")).to_contain_text("nowhere")
    tab.goto("/dispatch")
    tab.get_by_label("model").select_option("t5")
    tab.get_by_label("fast").uncheck()
    tab.get_by_role("button", name="Run By hand").click()
    expect(tab.locator("#approvals")).to_contain_text('approval of the environment "prod"')
    first = tab.url
    tab.goto("/workers")
    tab.locator("#queue").get_by_role("link", name="train").click()
    tab.get_by_role("button", name="Approve").click()
    tab.locator("#timeline a").click()

    expect(tab.locator(".fold .text")).to_have_text(["t5 3 false", "first"])
    tab.get_by_label("Search the whole log").fill("half typed")
    site.project.trace_file.write_text("second")
    expect(tab.locator(".fold .text")).to_have_text(["t5 3 false", "first", "second"])
    expect(tab.locator(".lines > .line").last).to_contain_text("epoch 100")
    expect(tab.locator(".lines > .line").last).to_be_in_viewport()
    expect(tab.locator("input:focus")).to_have_value("half typed")

    tab.get_by_role("button", name="Cancel run").click()
    tab.get_by_role("button", name="Rerun failed jobs").click()
    tab.get_by_role("button", name="Reject").click()
    expect(tab.locator("main")).to_contain_text("HOTLAP_TOKEN rejected it")
    tab.get_by_role("link", name="attempt 1").click()
    expect(tab).to_have_url(first)
    expect(tab.locator("h1").get_by_role("img")).to_have_accessible_name("cancelled")


def test_tokens_and_secrets_are_kept_from_the_page(tab, site, stranger):
    tab.on("dialog", lambda dialog: dialog.accept())
    tab.goto("/settings")
    tab.get_by_label("Name of the token").fill("grafana")
    tab.get_by_role("button", name="Make a token").click()
    headers = {"Authorization": f"Bearer {tab.locator('#new-token').text_content()}"}
    assert stranger.get("/metrics", headers=headers).status_code == 200
    tab.get_by_role("button", name="Revoke grafana").click()
    expect(tab.get_by_role("button", name="Revoke grafana")).to_have_count(0)
    assert stranger.get("/metrics", headers=headers).status_code == 401

    tab.get_by_label("Name of the secret").fill("ssh_key")
    tab.get_by_label("Value").fill("line one\nline two")
    tab.get_by_role("button", name="Set the secret").click()
    expect(tab.get_by_role("button", name="Delete SSH_KEY")).to_be_visible()
    vault = Vault(Database(site.project.home), site.project.home / "secrets.key")
    assert vault.get(NAME, "SSH_KEY") == "line one\nline two"
    tab.get_by_role("button", name="Delete SSH_KEY").click()
    expect(tab.get_by_role("button", name="Delete SSH_KEY")).to_have_count(0)
