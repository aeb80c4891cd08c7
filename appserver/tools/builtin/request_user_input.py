"""`request_user_input`: multiple-choice questions for the user."""

from typing import ClassVar

from pydantic import Field

from appserver.support.jsons import to_text
from appserver.tools.call import ToolCall, ToolError
from appserver.tools.host import Host
from appserver.tools.names_in_prompts import ASKING
from appserver.tools.tool import Arguments, Offer, Tool
from appserver.tools.tools_for_model import is_openai

IN_ANY_MODE = "default_mode_request_user_input"


class Option(Arguments):
    """A possible answer."""

    label: str = Field(description="A few words.")
    description: str = Field(description="What choosing it means, in one sentence.")


class AskedQuestion(Arguments):
    """One question."""

    id: str = Field(description="The key of its answer, in snake_case.")
    header: str = Field(description="A title of up to 12 characters.")
    question: str
    options: list[Option] = Field(description="Two or three, best first. The user can always write another answer.")


class RequestUserInput(Tool):
    """Ask the user up to three short questions, and wait for the answers. Use it only for a choice that looking at
    the project cannot settle."""

    name: ClassVar[str] = ASKING
    only_waits: ClassVar[bool] = True

    questions: list[AskedQuestion] = Field(min_length=1)

    @classmethod
    def available(cls, host: Host) -> bool:
        return host.config.values.tool_enabled("experimental_request_user_input", default=True)

    @classmethod
    def suits(cls, host: Host) -> bool:
        return is_openai(host) or host.settings.mode == "plan" or host.config.values.feature(IN_ANY_MODE)

    @classmethod
    def offer(cls, host: Host) -> Offer | None:
        if (offer := super().offer(host)) and not host.config.values.feature(IN_ANY_MODE):
            return offer.noting("It works only in Plan mode.")
        return offer

    async def run(self, host: Host, call: ToolCall) -> str:
        if host.settings.mode != "plan" and not host.config.values.feature(IN_ANY_MODE):
            raise ToolError("request_user_input is only available in Plan mode. Ask in your reply instead.")
        questions = [question.model_dump() | {"isOther": True, "isSecret": False} for question in self.questions]
        result = await host.publisher.ask(
            "item/tool/requestUserInput", itemId=call.id, questions=questions, isBlocking=True
        )
        answers = result.get("answers") if isinstance(result, dict) else None
        return to_text({"answers": answers if isinstance(answers, dict) else {}})
