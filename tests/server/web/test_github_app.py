"""Setting up a GitHub App in a browser, with a stand-in for GitHub's side of the manifest flow."""

from tests.project import wait_for
from tests.server.hub import APP_WEBHOOK_SECRET
from tests.server.serving import NAME, TOKEN, traces


def test_an_admin_creates_an_app_and_shares_it(project, hub, browser, openapi):
    project.workflow("name: CI\n" + traces("push", "ran"))
    others = "".join(
        f'[[repositories]]\nurl = "{hub.url}/{name}"\nforge = "github"\n'
        for name in ("example/gadgets", "another/owner")
    )
    server = hub.serve(None, settings=others)
    with browser.new_context(base_url=server.url) as context:
        context.set_default_timeout(60_000)
        context.request.post("/sign-in", form={"token": TOKEN}, max_redirects=0)
        forged = {"code": "one-time", "state": f"{'0' * 64}:{NAME}"}
        assert context.request.get("/settings/github-app/created", params=forged).status == 403
        assert not hub.seen

        page = context.new_page()
        page.goto("/settings")
        page.get_by_role("link", name="GitHub App").last.click()
        page.get_by_role("button", name="for the organization example").click()
        page.get_by_role("link", name="Create GitHub App").click()
        page.wait_for_url(f"{hub.url}/apps/hotlap-for-example/installations/new")

        page.goto("/settings/github-app?repository=another/owner")
        assert page.get_by_role("button", name="Use its App").count() == 0
        page.goto("/settings/github-app?repository=example/gadgets")
        page.get_by_role("button", name="Use its App").click()
        page.get_by_text("It signs in as App 4242").wait_for()

    [(path, manifest)] = hub.manifests
    assert path == "/organizations/example/settings/apps/new"
    assert manifest["hook_attributes"] == {"url": f"{server.url}/webhooks/github"}
    permissions = {"$ref": "#/components/schemas/app-permissions"}
    assert openapi.violations(manifest["default_permissions"], permissions) == []
    assert server.webhook("push", hub.upload(), secret=APP_WEBHOOK_SECRET).status_code == 202
    wait_for(lambda: [one for one in hub.check_runs if one.get("conclusion") == "success"])
    openapi.check(hub.seen)
