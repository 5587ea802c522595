"""The JSON Schema of scenario files. Run as a module, this prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from pytest_opregress.scenario.model import ScenarioFile

_VAR = {"type": "string", "pattern": r"\$\{"}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """An optional key may be left out, but not left empty; and a var may stand for any value."""
        described = self.generate_inner(schema["schema"])
        choices = [choice for choice in described.get("anyOf", [described]) if choice != {"type": "null"}]
        takes_any_text = {"type": "string"} in choices
        result: JsonSchemaValue = {"anyOf": choices if takes_any_text else [*choices, _VAR]}
        if isinstance(default := schema.get("default"), str | int) and default != "":
            result["default"] = default
        return result


def generate() -> str:
    schema = ScenarioFile.model_json_schema(schema_generator=_Generator)
    schema |= {"$schema": _Generator.schema_dialect, "title": "pytest-opregress scenario"}
    return json.dumps(schema, indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    print(generate(), end="")
