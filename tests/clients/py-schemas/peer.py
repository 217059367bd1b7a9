"""Validators for JSON Schema and OpenAPI, driven by lines of JSON as the other peers are.

A request is {"schema": ..., "value": ...} or {"openapi": ...}. The reply lists the breaches.
"""

import json
import sys
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from openapi_spec_validator import OpenAPIV31SpecValidator


def breaches(request: dict[str, Any]) -> list[str]:
    if "openapi" in request:
        found = OpenAPIV31SpecValidator(request["openapi"]).iter_errors()
        return [error.message for error in found]
    validator = validator_for(request["schema"], default=Draft202012Validator)
    validator.check_schema(request["schema"])
    errors = validator(request["schema"]).iter_errors(request["value"])
    return [f"{error.json_path}: {error.message}" for error in errors]


print("READY {}", flush=True)
for line in sys.stdin:
    print(json.dumps({"breaches": breaches(json.loads(line))}), flush=True)
