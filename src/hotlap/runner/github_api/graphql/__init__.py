"""The part of GitHub's GraphQL that `gh` and comment actions need, answered through REST."""
