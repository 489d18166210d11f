"""The rules on the source that import-linter cannot express."""

import ast
import re
from collections import defaultdict

from tests.shared import ROOT

SOURCE = ROOT / "src/hotlap"
MODULES = {file.relative_to(SOURCE): ast.parse(file.read_bytes()) for file in SOURCE.rglob("*.py")}
SQL = re.compile(
    r"\b(SELECT .*FROM|INSERT (OR \w+ )?INTO|UPDATE \w+ SET|DELETE FROM|PRAGMA \w+)\b", re.S
)


def uses_sql(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and SQL.search(node.value)
    return isinstance(node, ast.Attribute) and re.search(
        r"database\.(execute|rows|value)$", ast.unparse(node)
    )


def test_only_the_store_has_sql():
    packages = {
        file.parts[0] for file, tree in MODULES.items() if any(map(uses_sql, ast.walk(tree)))
    }
    assert packages == {"store"}


def test_a_public_class_name_means_one_thing():
    files = defaultdict(list)
    for file, tree in MODULES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                files[node.name].append(str(file))
    assert {name: found for name, found in files.items() if len(found) > 1} == {}
