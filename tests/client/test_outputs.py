"""Typed answers, and their repair."""

import json
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import AfterValidator, BaseModel, Field

from appserver.client import TurnFailed
from appserver.client.structured_output import OutputType
from tests.harness.rig import say

pytestmark = pytest.mark.anyio


class Verdict(BaseModel):
    urgent: bool


class Leaf(BaseModel):
    kind: Literal["leaf"]
    default: int = 3


class Tree(BaseModel):
    kind: Literal["tree"]
    first: "Leaf | Tree" = Field(discriminator="kind")
    verdict: Verdict = Field(description="Of the whole tree.")


def test_a_schema_is_in_the_form_that_providers_enforce():
    schema = OutputType(Tree).schema
    for each in schema, *schema["$defs"].values():
        assert (each["type"], each["additionalProperties"]) == ("object", False)
        assert each["required"] == list(each["properties"])
    assert "oneOf" not in json.dumps(schema) and "discriminator" not in json.dumps(schema)
    assert schema["$defs"]["Leaf"]["properties"]["default"] == {"title": "Default", "type": "integer"}
    jsonschema.validate({"kind": "tree", "first": {"kind": "leaf", "default": 1}, "verdict": {"urgent": True}}, schema)


@pytest.mark.parametrize(
    "answer", ['{"value": [{"urgent": true}]}', '[{"urgent": true}]', '```json\n{"value": [{"urgent": true}]}\n```\n']
)
def test_a_type_that_is_no_object_is_wrapped_in_one(answer):
    wanted = OutputType(list[Verdict])
    assert wanted.schema["required"] == ["value"] and wanted.parse(answer) == [Verdict(urgent=True)]


def test_what_is_no_type_is_refused():
    for mistake in {"type": "object"}, Verdict(urgent=True), "Verdict":
        with pytest.raises(TypeError, match="must be a type"):
            OutputType(mistake)
    assert OutputType(Verdict | None).parse('{"value": null}') is None


def even(number):
    if number % 2:
        raise ValueError("it must be even")
    return number


class Ticket(BaseModel):
    """It has a rule that no schema states, so only the library can send an answer back."""

    number: Annotated[int, AfterValidator(even)]


async def test_one_repair_is_made_counted_and_not_repeated(rig, either):
    rig.model.will(say('{"number": 3}'), say('{"number": 4}'))
    rig.model.default = lambda body: say('{"number": 5}')
    async with either() as client:
        thread = await client.start()
        result = await thread.run("triage", output=Ticket, client_user_message_id="job")
        assert (result.output, result.usage.requests, len(result.messages)) == (Ticket(number=4), 2, 4)
        assert "number: Value error, it must be even" in rig.model.saw()
        assert all(request["text"]["format"]["schema"]["required"] == ["number"] for request in rig.model.requests)
        again = await thread.run("triage", output=Ticket, client_user_message_id="job")
        assert (again.output, again.turn_id, len(rig.model.requests)) == (result.output, result.turn_id, 2)

        with pytest.raises(TurnFailed, match="even after a repair") as caught:
            await thread.run("triage", output=Ticket)
        assert (caught.value.result.text, caught.value.result.output, len(rig.model.requests)) == (
            '{"number": 5}',
            None,
            4,
        )

        with pytest.raises(TurnFailed, match="limit of 1 requests"):
            await thread.run("triage", output=Ticket, max_requests=1)
        assert len(rig.model.requests) == 5
