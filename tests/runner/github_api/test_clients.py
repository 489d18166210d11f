"""The real `gh`, and npm's @actions/github. Only the stand-in is there to be a proxy."""

import pytest

from tests.project import URL, USERS, needs
from tests.runner.github_api.client import notes, on_pull_request

GH = """
- uses: actions/checkout@v4
- env: {GH_TOKEN: "${{ github.token }}"}
  run: |
    exec >> "$TRACE"
    gh pr diff 1 --name-only | head -1
    gh pr comment 1 --body First > /dev/null
    gh pr comment 1 --body Second --edit-last > /dev/null
    gh label create gpu
    gh pr edit 1 --add-label gpu --remove-label old > /dev/null
    gh pr review 1 --comment --body Fine
    gh api "repos/{owner}/{repo}/statuses/${{ github.event.pull_request.head.sha }}" -f state=success -f context=lint --silent
    gh pr checks 1 --json name,state --jq '.[] | .name + " " + .state'
    gh pr view 1 --json comments,labels,files,reviews --jq '[.comments[].body, .labels[].name, .reviews[].body, (.files | length)] | @csv'
    gh pr view 1 | head -1
    gh pr list --json number --jq '.[].number'
    gh api --paginate 'repos/{owner}/{repo}/pulls/1/files?per_page=2' --jq '.[].filename' | wc -l
    gh issue create --title Flaky --body Again --label gpu
    gh issue comment 2 --body More > /dev/null
    gh issue list --json title --jq '.[].title'
    gh release create v2 README.md --notes Notes
    gh release view v2 --json assets --jq '.assets[].name'
    gh release list --json tagName --jq '.[].tagName'
    gh pr edit 1 --title Other > /dev/null
    gh pr view 1 --json title --jq .title
    gh issue edit 2 --title Mended > /dev/null
    gh issue close 2
    gh issue view 2 --json title,state --jq '.title + " " + .state'
    ! gh pr merge 1 --merge
"""


@needs("gh")
@pytest.mark.parametrize("user", USERS)
def test_gh_reads_and_writes(branch, stand_in, user):
    branch.git("remote", "set-url", "origin", URL)
    branch.use_sandbox(user)
    flags = ("--offline", "--label", "old", "--env", f"HTTPS_PROXY={stand_in.url}")
    assert on_pull_request(branch, GH, *flags).trace == [
        "README.md",
        "lint SUCCESS",
        '"Second","gpu","Fine",5',
        "title:\tMend a typo",
        "1",
        "5",
        "https://github.com/example/widgets/issues/2",
        "Flaky",
        "https://github.com/example/widgets/releases/tag/v2",
        "README.md",
        "v2",
        "Other",
        "Mended CLOSED",
    ]
    assert "does not support this GraphQL" in notes(branch)
    assert stand_in.seen == []


def test_octokit_pages_follows_the_payloads_links_and_meets_permissions(branch, stand_in, toolkit):
    script = """
        const octokit = github.getOctokit(process.env.TOKEN), {repo, payload} = github.context;
        const files = await octokit.paginate(octokit.rest.pulls.listFiles, {...repo, pull_number: 1, per_page: 2});
        trace(files.length, (await octokit.request(payload.pull_request.url)).data.title);
        const query = `{ repository(owner: "example", name: "widgets") { pullRequest(number: 1) { id } } }`;
        const {id} = (await octokit.graphql(query)).repository.pullRequest;
        await octokit.graphql(`mutation { addComment(input: {subjectId: "${id}", body: "b"}) { clientMutationId } }`)
            .catch(error => trace(error.errors[0].type));
        await octokit.rest.issues.createComment({...repo, issue_number: 1, body: "b"}).catch(error => trace(error.status));
    """
    step = toolkit(script, env='{TOKEN: "${{ secrets.GITHUB_TOKEN }}"}')
    outcome = on_pull_request(branch, step, permissions="read-all")
    assert (outcome.trace, stand_in.seen) == (["8 Mend a typo", "FORBIDDEN", "403"], [])


@needs("gh")
def test_gh_finds_the_api_from_a_state_folder_whose_path_is_too_long_for_a_socket(branch, stand_in):
    branch.git("remote", "set-url", "origin", URL)
    branch.env |= {"HOTLAP_HOME": str(branch.scratch / ("long" * 25)), "HOTLAP_ISOLATION": "none"}
    steps = """
        - env: {GH_TOKEN: "${{ github.token }}"}
          run: $(which -a gh | tail -1) pr view 1 --json title --jq .title >> "$TRACE"
    """
    flags = ("--offline", "--env", f"HTTPS_PROXY={stand_in.url}")
    assert on_pull_request(branch, steps, *flags).trace == ["Mend a typo"]
