"""Writes a workflow's job as GitHub sends it to its runner: an AgentJobRequestMessage."""

import base64
import json
import re
import time
import uuid

_SEQUENCE, _MAPPING, _EXPRESSION = 1, 2, 3  # the types of template tokens
_ARRAY, _DICTIONARY = 1, 2  # and of context data


def unsigned_jwt(seconds=3600):
    claims = {"nbf": int(time.time()) - 60, "exp": int(time.time() + seconds)}
    parts = ({"typ": "JWT", "alg": "None"}, claims | {"jti": str(uuid.uuid4())})
    encoded = (base64.urlsafe_b64encode(json.dumps(one).encode()).rstrip(b"=") for one in parts)
    return b".".join([*encoded, b""]).decode()


def job_message(job, service_url):
    definition = job.definition
    authorization = {"Scheme": "OAuth", "Parameters": {"AccessToken": unsigned_jwt()}}
    endpoint = {"Name": "SystemVssConnection", "Url": service_url, "Authorization": authorization}
    variables = {
        "system.github.job": job.key,
        "system.github.results_endpoint": service_url,
        "system.github.launch_endpoint": service_url,
        "system.github.token": "ghs_token-of-the-job",
    }
    return {
        "MessageType": "RunnerJobRequest",
        "Plan": {"PlanId": str(uuid.uuid4()), "PlanType": "actions", "Version": 12},
        "Timeline": {"Id": str(uuid.uuid4())},
        "JobId": job.id,
        "JobName": job.key,
        "JobDisplayName": job.name,
        "Resources": {"Endpoints": [endpoint]},
        "Variables": {name: {"Value": value} for name, value in variables.items()},
        "ContextData": {
            name: _context_data(value) for name, value in {"github": job.github}.items()
        },
        "EnvironmentVariables": [_token(definition.get("env", {}))],
        "Defaults": [_token(definition.get("defaults", {}))],
        "JobContainer": _token(definition.get("container")),
        "Steps": [_step(step, number) for number, step in enumerate(definition["steps"])],
    }


def _step(step, number):
    condition = step.get("if", "true")
    has_status = re.search(r"(always|failure|cancelled|success)\(\)", condition)
    inputs = {"script": "run", "shell": "shell", "workingDirectory": "working-directory"}
    return {
        "Type": "Action",
        "Id": str(uuid.uuid4()),
        "Name": step.get("id", f"__step_{number}"),
        "ContextName": step.get("id", f"__step_{number}"),
        "DisplayNameToken": _token(step.get("name")),
        "Condition": condition if has_status else f"success() && ({condition})",
        "Reference": _reference(step.get("uses")),
        "Environment": _token(step.get("env")),
        "Inputs": _token(
            step.get("with") or {name: step[key] for name, key in inputs.items() if key in step}
        ),
    }


def _reference(uses):
    if uses is None:
        return {"Type": "Script"}
    if uses.startswith("./"):
        return {"Type": "Repository", "RepositoryType": "self", "Path": uses}
    name, ref = uses.split("@")
    return {"Type": "Repository", "RepositoryType": "GitHub", "Name": name, "Ref": ref}


def _token(value):
    if isinstance(value, dict):
        pairs = [{"Key": key, "Value": _token(one)} for key, one in value.items()]
        return {"type": _MAPPING, "map": pairs}
    if isinstance(value, list):
        return {"type": _SEQUENCE, "seq": [*map(_token, value)]}
    if isinstance(value, str) and "${{" in value:
        parts = re.split(r"\$\{\{(.*?)\}\}", value)
        texts = (text.translate({39: "''", 123: "{{", 125: "}}"}) for text in parts[::2])
        template = "".join(f"{{{n - 1}}}" * (n > 0) + text for n, text in enumerate(texts))
        return {"type": _EXPRESSION, "expr": f"format('{template}', {', '.join(parts[1::2])})"}
    return value


def _context_data(value):
    if isinstance(value, dict):
        pairs = [{"k": key, "v": _context_data(one)} for key, one in value.items()]
        return {"t": _DICTIONARY, "d": pairs}
    if isinstance(value, list):
        return {"t": _ARRAY, "a": [*map(_context_data, value)]}
    return value
