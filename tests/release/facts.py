"""Documents as sets of facts, so that an addition passes and a loss is named."""


def facts(value, path=""):
    """A line for each path and each value. A list is a set: it may gain items, or be reordered."""
    if isinstance(value, dict):
        parts = [facts(item, f"{path}.{key}") for key, item in value.items()]
    elif isinstance(value, list):
        parts = [facts(item, f"{path}[]") for item in value]
    else:
        parts = [{f"{path} = {value!r}"}]
    return {path}.union(*parts)


def shape(value):
    """The document with each value's JSON type in its place."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [shape(item) for item in value]
    return {bool: "boolean", int: "number", float: "number", str: "string"}.get(type(value), "null")


def numbered(value):
    """The document with its lists as tables, so that the place of each item is a fact too."""
    if isinstance(value, dict):
        return {key: numbered(item) for key, item in value.items()}
    if isinstance(value, list):
        return {"length": len(value)} | {n: numbered(item) for n, item in enumerate(value)}
    return value


def lost(released, present):
    return sorted(facts(released) - facts(present))


def assert_kept(released, present):
    assert released, "the release gave nothing to compare with"
    missing = lost(released, present)
    assert not missing, "\n".join(["the present code has lost these of the release's:", *missing])
