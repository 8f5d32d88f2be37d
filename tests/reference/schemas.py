"""What a JSON schema allows, in words."""

from tests.reference.markdown import literal


def allowed(schema):
    if "enum" in schema:
        return ", ".join(map(literal, schema["enum"]))
    kind = schema.get("type", "")
    if kind == "array":
        kind = f"list of {schema['items']['type']}s" if "type" in schema.get("items", ()) else "list"
    elif kind == "object" and schema.get("additionalProperties"):
        kind = "map"
    bounds = (
        ("minimum", " from {:,}"),
        ("maximum", " to {:,}"),
        ("maxItems", ", at most {:,}"),
        ("maxProperties", ", at most {:,} entries"),
        ("maxLength", ", at most {:,} characters"),
    )
    return kind + "".join(form.format(schema[key]) for key, form in bounds if key in schema)
