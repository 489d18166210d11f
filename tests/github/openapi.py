"""Checks requests against GitHub's OpenAPI description, which comes from npm."""

import json
import re
import shutil
import subprocess
import tarfile

import pytest

_PACKAGE = "@octokit/openapi@24.0.0"
_FILE = "package/generated/api.github.com.json"


class Description:
    def __init__(self, document):
        self.document = document
        # A fixed segment comes before a parameter that would match it too.
        self._paths = sorted(document["paths"], key=lambda path: path.count("{"))

    def check(self, requests):
        assert requests
        assert [fault for one in requests for fault in self.faults(one)] == []

    def faults(self, request):
        name = f"{request.method} {request.path}"
        if not (operation := self._operation(request.method.lower(), request.path)):
            return [f"{name} is not in the description"]
        declared = map(self._resolved, operation.get("parameters", ()))
        in_query = {one["name"]: one["schema"] for one in declared if one["in"] == "query"}
        query = {
            key: int(text) if text.isdecimal() else text for key, text in request.query.items()
        }
        faults = self.violations(query, {"properties": in_query})
        body = operation.get("requestBody", {})
        if request.body is not None or body.get("required"):
            schema = body["content"]["application/json"]["schema"] if body else {"not": {}}
            faults += self.violations(request.body, schema)
        return [f"{name}: {fault}" for fault in faults]

    def violations(self, value, schema):
        from jsonschema import Draft4Validator

        return [one.message for one in Draft4Validator(self._strict(schema)).iter_errors(value)]

    def _operation(self, method, path):
        for template in self._paths:
            operation = self.document["paths"][template].get(method)
            if operation and re.fullmatch(re.sub(r"{[\w-]+}", "[^/]+", template), path):
                return operation
        return None

    def _resolved(self, node):
        if "$ref" not in node:
            return node
        _, _, kind, name = node["$ref"].split("/")
        return self.document["components"][kind][name]

    def _strict(self, schema):
        """GitHub would ignore a misspelt field. Here it is a fault."""
        schema = dict(self._resolved(schema))
        if "properties" in schema:
            schema["properties"] = {k: self._strict(v) for k, v in schema["properties"].items()}
            schema.setdefault("additionalProperties", False)
        if "items" in schema:
            schema["items"] = self._strict(schema["items"])
        return schema


@pytest.fixture(scope="session")
def openapi(pytestconfig, worker_id):
    pytest.importorskip("jsonschema")
    folder = pytestconfig.cache.mkdir(f"openapi-{worker_id}-{_PACKAGE.split('@')[2]}")
    if not (kept := folder / "description.json").exists():
        if not shutil.which("npm"):
            pytest.skip("needs npm")
        pack = ["npm", "pack", "--silent", "--fetch-retries=0", _PACKAGE]
        packed = subprocess.run(pack, cwd=folder, capture_output=True, text=True, check=False)
        if packed.returncode:
            pytest.skip("the npm registry cannot be reached")
        with tarfile.open(archive := folder / packed.stdout.strip(), "r|gz") as tar:
            data = tar.extractfile(next(one for one in tar if one.name == _FILE)).read()
        archive.write_bytes(data)
        archive.rename(kept)
    return Description(json.loads(kept.read_bytes()))
