"""`hotlap dispatch`."""

from pathlib import Path

import click

from hotlap.cli.options import server_option
from hotlap.cli.output.text import json_option, print_output
from hotlap.client.api import ApiClient
from hotlap.source.working_tree import WorkingTree


@click.command()
@click.argument("workflow")
@click.option("-R", "--repository", metavar="OWNER/REPO", help="By default, the one you are in.")
@click.option("--ref", default="", help="A branch or tag; by default, the default branch.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=VALUE", help="An input.")
@server_option
@json_option
def command(
    workflow: str,
    repository: str | None,
    ref: str,
    inputs: tuple[str, ...],
    server: str | None,
    as_json: bool,
) -> None:
    """Start a workflow_dispatch run on the server. WORKFLOW is its file's name."""
    if bare := [one for one in inputs if "=" not in one]:
        raise click.BadParameter(f'"{bare[0]}" is not NAME=VALUE', param_hint="--input")
    client = ApiClient(server)
    repository = repository or WorkingTree.find(Path()).name
    wanted = {"repository": repository, "workflow": workflow, "ref": ref}
    values = dict(one.split("=", 1) for one in inputs)
    run = client.call("POST", "dispatches", wanted | {"inputs": values})["id"]
    url = f"{client.url}/runs/{run}"
    print_output(as_json, {"id": run, "url": url}, f"Started run {run}: {url}")
