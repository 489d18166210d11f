from tests.docker import uses_docker
from tests.project import needs
from tests.runner.github_api.client import ask, notes, on_pull_request

SHOW = '- run: echo "[${{ github.token }}] $GITHUB_API_URL" | tee -a "$TRACE"\n'


def test_the_token_is_masked_and_git_is_not_given_it(branch):
    checkout = '- uses: actions/checkout@v4\n- run: "! git config --get-regexp extraheader"\n'
    outcome = on_pull_request(branch, SHOW + checkout, "-v")
    assert outcome.trace[0].startswith("[ghs_")
    assert "[***] http://127.0.0.1:" in outcome.text and "ghs_" not in outcome.text


def test_none_or_a_token_of_the_users_leaves_the_real_api(branch, stand_in):
    without = on_pull_request(branch, SHOW, "--github-api", "none")
    assert without.trace == [f"[] {stand_in.url}/api/v3"]
    assert "made up" not in without.text
    assert branch.hotlap("rerun").trace == without.trace * 2
    given = on_pull_request(branch, SHOW, "-s", "GITHUB_TOKEN=ghp_mine")
    assert given.trace == [f"[ghp_mine] {stand_in.url}/api/v3"]
    assert "would read and change the real #1" in given.text


def test_requests_about_other_repositories_go_on_without_the_token(branch, stand_in):
    tags = "/api/v3/repos/other/tool/tags"
    link = {"Link": f'<{stand_in.url}{tags}?page=2>; rel="next"'}
    stand_in.answers[f"{tags}?page=1"] = (200, link, [{"url": f"{stand_in.url}{tags}/v1"}])
    listed, missing, write = ask(
        branch,
        "GET /repos/other/tool/tags?page=1",
        "GET /repos/example/widgets-docs",
        ("POST /repos/other/tool/issues", {"title": "t"}),
    )
    assert stand_in.url not in listed.link + listed.body[0]["url"]
    assert listed.link.endswith('/repos/other/tool/tags?page=2>; rel="next"')
    assert (missing.status, missing.body, write.status) == (404, {"message": "No"}, 403)
    assert [authorization for *_, authorization in stand_in.seen] == [None, None]


@needs("curl")
def test_the_token_is_known_as_a_password_too(branch, stand_in):
    curl = '- run: curl -su "me:${{ github.token }}" $GITHUB_API_URL/repos/'
    on_pull_request(
        branch, f"""{curl}other/tool\n{curl}example/widgets/issues -fd '{{"title":"t"}}'"""
    )
    assert stand_in.seen == [("GET", "/api/v3/repos/other/tool", None)]


def test_nothing_goes_on_when_offline(branch, stand_in):
    (answer,) = ask(branch, "GET /repos/other/tool", flags=["--offline"])
    assert (answer.status, stand_in.seen) == (503, [])


def test_another_token_reaches_the_real_api_but_not_where_that_redirects(branch, stand_in):
    path, own = "/api/v3/repos/example/widgets/pulls/1", {"Authorization": "token ghp_mine"}
    stand_in.answers[path] = (302, {"Location": f"{stand_in.url}/elsewhere"}, {})
    ask(branch, ("GET pulls/1", None, own))
    assert stand_in.seen == [("GET", path, "token ghp_mine"), ("GET", "/elsewhere", None)]
    assert "made-up pull request" in notes(branch)


def test_a_label_starts_a_workflow_that_waits_for_one(branch):
    branch.workflow("""
        on: {pull_request: {types: [labeled]}}
        jobs:
          a:
            if: contains(github.event.pull_request.labels.*.name, 'gpu')
            runs-on: self-hosted
            steps: [run: 'echo ${{ github.event.action }} ${{ github.event.label.name }} > "$TRACE"']
    """)
    assert branch.run("pull_request").trace == []
    assert branch.run("pull_request", "--label", "gpu", "--label", "b").trace == ["labeled b"]
    assert "--label needs a pull request" in branch.run("push", "--label", "gpu", status=2).err


@uses_docker
def test_a_job_container_and_a_docker_action_reach_the_api(branch, docker):
    fetch = "wget -qO- $GITHUB_API_URL/repos/example/widgets/pulls/1 | grep -q typo"
    check = f"{fetch} && test -f $GH_CONFIG_DIR/config.yml"
    action = f"- {{uses: 'docker://busybox', with: {{args: 'sh -c \"{check}\"'}}}}\n"
    outcome = on_pull_request(branch, f"- run: {check}\n{action}", "--json", container="busybox")
    steps = outcome.json["runs"][0]["jobs"][0]["steps"]
    assert [one["conclusion"] for one in steps[-2:]] == ["success"] * 2
