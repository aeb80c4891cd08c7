"""Questions for a person: the model's own, and the forms of MCP servers."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from appserver.support.jsons import Json


@dataclass(frozen=True, slots=True)
class UserQuestion:
    """One question of the model's, which a string answers, or a `form`, which a dict that fits that schema answers."""

    thread_id: str
    text: str
    options: list[str]
    form: Json | None
    params: Json


Answered = str | Mapping[str, Any] | None
QuestionHandler = Callable[[UserQuestion], Answered | Awaitable[Answered]]


async def answer_questions(handler: QuestionHandler, params: Json) -> Json:
    """The model may ask several at once. The handler gets them one by one."""
    answers = {}
    for asked in params["questions"]:
        options = [option["label"] for option in asked.get("options") or []]
        answer = await _ask(handler, UserQuestion(params["threadId"], asked["question"], options, None, params | asked))
        if isinstance(answer, str):
            answers[asked["id"]] = {"answers": [answer]}
        elif answer is not None:
            raise ValueError(f"on_question must return a string or None for a question, not {type(answer).__name__}")
    return {"answers": answers}


async def fill_form(handler: QuestionHandler, params: Json) -> Json:
    question = UserQuestion(params["threadId"], params["message"], [], params["requestedSchema"], params)
    answer = await _ask(handler, question)
    if answer is None:
        return {"action": "decline"}
    if not isinstance(answer, Mapping):
        raise ValueError(f"on_question must return a dict or None for a form, not {type(answer).__name__}")
    return {"action": "accept", "content": dict(answer)}


async def _ask(handler: QuestionHandler, question: UserQuestion) -> object:
    answer = handler(question)
    return await answer if inspect.isawaitable(answer) else answer
