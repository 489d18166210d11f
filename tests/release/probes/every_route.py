"""The `hotlap` command, whose server lists pages and workers' routes in its OpenAPI document too."""

from fastapi.routing import APIRouter

from hotlap.cli.main import main

add_route = APIRouter.add_api_route


def add_listed_route(router, *arguments, **options):
    router.include_in_schema = True
    add_route(router, *arguments, **options | {"include_in_schema": True})


APIRouter.add_api_route = add_listed_route
main()
