"""Keyword arguments, as the params of a request.

The names are listed here, and not read from `appserver.protocol`, so that a plain host never imports pydantic. A test
holds them to our schemas and the reference's.
"""

import os
import re
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from appserver.support.jsons import Json

_OPENING = """
    approvalPolicy approvalsReviewer baseInstructions config cwd developerInstructions model modelProvider permissions
    persistExtendedHistory personality runtimeWorkspaceRoots sandbox serviceTier
"""
_START = """
    allowProviderModelFallback daybreakEnabled daybreakProgramPropagationEnrolled dynamicTools environments ephemeral
    experimentalRawEvents historyMode mockExperimentalField multiAgentMode projectId selectedCapabilityRoots serviceName
    durable labels sessionStartSource storeAtOnce threadSource
"""
_RESUME = "excludeTurns history initialTurnsPage path replay threadId"
_FORK = """
    attachToSource beforeTurnId deferGoalContinuation ephemeral excludeTurns experimentalDisablePredictionMcp
    experimentalPredictionMode lastTurnId path threadId threadSource
"""
_INPUT = """
    additionalContext clientUserMessageId input responsesapiClientMetadata responsesapiClientMetadataPatch threadId
"""
_TURN = """
    approvalPolicy approvalsReviewer collaborationMode cwd cyberAccessProgram disabledPluginIds effort environments
    limits model multiAgentMode outputSchema parentTurnId permissions personality rootTurnId runtimeWorkspaceRoots
    sandboxPolicy serviceTier serviceTierForTurn summary toolOutput turnTrigger
"""

KNOWN = {
    "thread/start": {*_OPENING.split(), *_START.split()},
    "thread/resume": {*_OPENING.split(), *_RESUME.split()},
    "thread/fork": {*_OPENING.split(), *_FORK.split()},
    "turn/start": {*_INPUT.split(), *_TURN.split()},
    "turn/steer": {*_INPUT.split(), "expectedTurnId"},
}

# These belong to another call. A warning is not enough for them, as the agent would run without the restriction.
MISPLACED = {
    **dict.fromkeys(("maxRequests", "maxTokens", "limits"), "it limits one turn, so give it to `run`"),
    "sandbox": "give it to `start` or `resume`, or give `run` a `sandbox_policy`",
    "sandboxPolicy": "give it to `run`, or give the thread a `sandbox`",
    "tools": "give them to `start`",
}


def to_params(options: Mapping[str, Any], *methods: str) -> Json:
    """An option that none of the methods takes gives a warning. It is still sent, as a newer server may know it."""
    known = set().union(*(KNOWN[method] for method in methods))
    params: Json = {}
    if "environment" in options and "environments" in known:
        options = _with_environment(options)
    for given, value in options.items():
        name = _camel(given) if _camel(given) in known else given
        if name in params:
            raise TypeError(f"`{_snake(name)}` and `{name}` are the same option")
        if name not in known and (advice := MISPLACED.get(_camel(name))):
            raise TypeError(f"{methods[0]} has no option `{given}`: {advice}")
        if name not in known:
            warnings.warn(f"{methods[0]} has no option `{given}`{_hint(given, known)}", stacklevel=3)
        if name == "sandboxPolicy" and isinstance(value, Mapping):
            value = {_camel(key): member for key, member in value.items()}
        params[name] = _plain(value)
    return params


def _with_environment(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """`environment="box"` is short for `environments`, with that id and the `cwd`."""
    rest = {name: value for name, value in options.items() if name != "environment"}
    if options["environment"] is None:
        return rest
    if "environments" in rest or not rest.get("cwd"):
        raise TypeError("`environment` goes with `cwd`, a folder on that machine, and not with `environments`")
    return rest | {"environments": [{"environmentId": options["environment"], "cwd": os.fspath(rest["cwd"])}]}


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)  # The server's working directory need not be the host's.
    if isinstance(value, Mapping):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value


def _hint(given: str, known: Collection[str]) -> str:
    import difflib

    close = difflib.get_close_matches(_snake(given), sorted(map(_snake, known)), n=1)
    return f"; did you mean `{close[0]}`?" if close else ""


def _camel(name: str) -> str:
    return re.sub("_([a-z])", lambda found: found[1].upper(), name)


def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", name)
