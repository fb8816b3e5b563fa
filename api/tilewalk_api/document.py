"""What the OpenAPI document says beyond what FastAPI can see in the routes."""

from typing import Any

from fastapi import FastAPI

from tilewalk_api.access import is_guarded
from tilewalk_api.posted import documented

_SCHEMAS = "#/components/schemas/"
_REFUSALS = {
    "401": "The token is missing, unknown or revoked",
    "403": "This needs an admin, or the server needs a user",
    "429": "Over a quota or the rate limit",
    "503": "The database or the store has failed",
}
_WITH_AN_ID = {"404": "There is none of yours with this id", "409": "Its state does not allow this"}
_WITH_A_BODY = {"413": "The body is too large", "422": "The request is at fault"}


def _complete(document: dict[str, Any]) -> None:
    components = document["components"]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for name, shape in documented.items():
        schema = shape.model_json_schema(ref_template=_SCHEMAS + "{model}")
        components["schemas"] |= schema.pop("$defs", {}) | {name: schema}
    content = {"application/json": {"schema": {"$ref": f"{_SCHEMAS}HTTPValidationError"}}}
    for path, operations in document["paths"].items():
        for operation in operations.values() if is_guarded(path) else ():
            operation["security"] = [{"token": []}]
            errors = _REFUSALS | (_WITH_AN_ID if "{" in path else {})
            errors |= _WITH_A_BODY if "requestBody" in operation else {}
            for status, words in errors.items():
                operation["responses"].setdefault(
                    status, {"description": words, "content": content}
                )


def complete_document(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        if "securitySchemes" not in document["components"]:
            _complete(document)
        return document

    app.openapi = openapi  # type: ignore[method-assign]
