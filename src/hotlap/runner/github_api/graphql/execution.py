"""Checks a GraphQL request against the schema, runs it, and words its errors as GitHub does."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import graphql
from graphql import GraphQLError, GraphQLResolveInfo, GraphQLSchema

from hotlap.runner.github_api.call import ApiCall, ApiRefusal, Json, NotServed
from hotlap.runner.github_api.graphql.mutations import MUTATIONS
from hotlap.runner.github_api.graphql.nodes import query_root

_CONNECTION = """
type NAMEConnection { nodes: [NAME], edges: [NAMEInList], totalCount: Int, pageInfo: PageInfo }
type NAMEInList { node: NAME }
"""
_ERROR_TYPES = {403: "FORBIDDEN", 404: "NOT_FOUND", 422: "UNPROCESSABLE"}


@cache
def _schema() -> GraphQLSchema:
    text = Path(__file__).with_name("schema.graphql").read_text()
    listed = set(re.findall(r": (\w+)Connection", text))
    return graphql.build_schema(text + "".join(_CONNECTION.replace("NAME", one) for one in listed))


def answer_graphql(call: ApiCall) -> Json:
    if not call.has_token:
        raise ApiRefusal(401, "This endpoint requires you to be authenticated.")
    request = call.fields("query", query=str, variables=Json, operationName=str)
    try:
        document = graphql.parse(request["query"])
    except GraphQLError as error:
        return {"errors": [error.formatted]}
    if mistakes := graphql.validate(_schema(), document):
        call.job.note(message := str(NotServed(f"this GraphQL ({mistakes[0].message})")))
        return {"errors": [{"message": message}]}
    result = graphql.execute_sync(
        _schema(),
        document,
        query_root(call),
        call,
        request.get("variables"),
        request.get("operationName"),
        _resolve,
    )
    errors = [_described(call, one) for one in result.errors or ()]
    return {"data": result.data, **({"errors": errors} if errors else {})}


def _resolve(source: Json, info: "GraphQLResolveInfo[ApiCall]", **arguments: Any) -> Any:
    if info.parent_type is info.schema.mutation_type:
        return MUTATIONS[info.field_name](info.context, arguments["input"])
    value = source.get(info.field_name)
    return value(**arguments) if callable(value) else value


def _described(call: ApiCall, error: GraphQLError) -> Json:
    cause = error.original_error
    if isinstance(cause, NotServed):
        call.job.note(str(cause))
    kind = _ERROR_TYPES.get(cause.status) if isinstance(cause, ApiRefusal) else None
    return {**error.formatted, **({"type": kind} if kind else {})}
