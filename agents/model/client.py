"""One model and its connections, shared by every task that names it."""

import dataclasses
import hashlib
from collections.abc import Sequence

import msgspec
from pydantic_ai.direct import model_request
from pydantic_ai.messages import InstructionPart, ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from ...protocol.base import Json
from ...protocol.ports import Tool
from ...protocol.tasks import Setup
from ...protocol.turns import Failed
from .endpoint import Endpoint
from .failures import explain, may_be_the_schema
from .options import can_enforce, settings_for
from .quiet import quietly
from .transcript import tidy


class Client:
    def __init__(self, name: str, model: Model, endpoint: Endpoint) -> None:
        self.name = name
        self._model = model
        self._endpoint = endpoint
        self._rejected_schemas: set[bytes] = set()

    def vet(self, setup: Setup) -> None:
        settings_for(self._model, setup, has_tools=setup.tools != ())

    async def request(
        self, messages: Sequence[ModelMessage], instructions: str, tools: Sequence[Tool], setup: Setup
    ) -> ModelResponse | Failed:
        """Get the next response of a conversation, or say why there is none."""
        settings = settings_for(self._model, setup, has_tools=bool(tools))
        parameters = ModelRequestParameters(
            instruction_parts=[InstructionPart(instructions)],
            function_tools=[_definition(tool) for tool in tools],
        )
        try:
            # With tools on offer, many servers would enforce the schema and so prevent every call.
            if not tools and can_enforce(self._model, setup.output_schema):
                return await self._send_with_schema(messages, settings, parameters, setup.output_schema)
            return await self._send(messages, settings, parameters)
        except Exception as error:
            return explain(error, self.name, self._endpoint, setup.effort)

    async def close(self) -> None:
        # Leaving the model's context is what closes the HTTP client that its provider made.
        async with self._model:
            pass

    async def _send_with_schema(
        self,
        messages: Sequence[ModelMessage],
        settings: ModelSettings,
        parameters: ModelRequestParameters,
        schema: Json,
    ) -> ModelResponse:
        """Have the provider enforce the schema. If it will not, the instructions hold the schema too."""
        digest = hashlib.sha256(msgspec.json.encode(schema)).digest()
        if digest not in self._rejected_schemas:
            enforced = dataclasses.replace(
                parameters,
                output_mode="native",
                output_object=OutputObjectDefinition(schema, name="result"),
                prompted_output_template=False,
            )
            try:
                return await self._send(messages, settings, enforced)
            except Exception as error:
                if not may_be_the_schema(error):
                    raise
        response = await self._send(messages, settings, parameters)
        self._rejected_schemas.add(digest)
        return response

    async def _send(
        self, messages: Sequence[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> ModelResponse:
        """Every request to a model is made here."""
        with quietly():
            response = await model_request(
                self._model,
                messages,
                model_settings=settings,
                model_request_parameters=parameters,
                instrument=False,
            )
        return tidy(response)


def _definition(tool: Tool) -> ToolDefinition:
    # Not strict, or the schema would be rewritten. The toolbox checks the arguments.
    return ToolDefinition(
        name=tool.name, description=tool.description, parameters_json_schema=tool.parameters, strict=False
    )
