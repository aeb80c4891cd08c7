"""The reference's params that no params class of ours declares. Each is refused, or is safe to ignore.

A test holds these lists to the reference's schema. A param that narrows what the agent may do is never ignored.
"""

from fnmatch import fnmatchcase

_BY_NAME = {"environmentId": "MCP servers belong to the whole thread; give only the server's name"}

# By the name of the params class. `Params.parse` refuses these unless they are null, false or empty.
REFUSED = {
    "ThreadForkParams": {
        "experimentalPredictionMode": "a fork does not take over its source's tools and config; pass `config`",
        "experimentalDisablePredictionMcp": "switch MCP servers off in `config`",
    },
    "DeleteParams": {"savedSideChatIds": "delete each thread by itself"},
    "StatusListParams": _BY_NAME | {"connectorId": "there are no apps; filter by `serverName`"},
    "ToolCallParams": _BY_NAME,
    "ResourceReadParams": _BY_NAME,
    "OAuthLoginParams": _BY_NAME,
}

_NO_APPS = "there are no apps or plugins"
_NO_CHATGPT = "it concerns a ChatGPT account, which is not offered"
_TELEMETRY = "it only labels the reference's telemetry"

# "METHOD PARAM", each a glob, and the reason. An entry covers the members of its param too.
IGNORED = {
    "* multiAgentMode": "the reference ignores it too",
    "* disabledPluginIds": _NO_APPS,
    "* daybreak*": _NO_CHATGPT,
    "* currentAccountOnly": _NO_CHATGPT,
    "* includeAttachedThreads": "no thread is attached to another, so none is hidden for that",
    "* useSearchMcp": "it picks one of two routes to web search, and `web_search` says whether there is any",
    "* responsesapiClientMetadata*": _TELEMETRY,
    "initialize clientInfo.title": _TELEMETRY,
    "initialize capabilities.explicitGatewayOauth": "we never open a browser to log in to a gateway",
    "initialize capabilities.extensions": "it offers abilities of the client that we do not use",
    "initialize capabilities.mcpServerOpenaiFormElicitation": "it offers a kind of form that we never send",
    "initialize capabilities.requestAttestation": "it offers a request that we never send",
    "initialize capabilities.requiredHumanApproval": "it offers a request that we never send",
    "thread/start allowProviderModelFallback": "it permits replacing the model, which we never do",
    "thread/start experimentalRawEvents": "it asks for extra notifications, which are internal to OpenAI",
    "thread/start mockExperimentalField": "it exists for the reference's own tests",
    "thread/start projectId": "there are no projects to file a thread under",
    "thread/start selectedCapabilityRoots": "it adds the plugins of a hosting platform, and " + _NO_APPS,
    "thread/start serviceName": _TELEMETRY,
    "thread/fork attachToSource": "it only hides the fork from lists",
    "thread/fork deferGoalContinuation": "a fork has no goal, so nothing continues by itself",
    "thread/list useStateDbOnly": "it is a hint for the reference's index",
    "thread/items/list deferOutput": "it only saves bytes, and an entry that lacks `outputDeferred` is whole",
    "thread/start dynamicTools.*outputSchema": "it describes a result to code mode, which we do not offer",
    "thread/goal/* origin": "it can only lend a goal the user's authority, which we never grant to one",
    "thread/sample disableMcp": "a sample runs no tool",
    "thread/sample interruptOnCancel": "cancelling a sample always ends its request",
    "thread/sample threadSource": _TELEMETRY,
    "thread/sample turnTrigger": _TELEMETRY,
    "turn/start cyberAccessProgram": _NO_CHATGPT,
    "turn/start toolOutput.retain": "the output is always kept",
    "turn/* additionalContext.*.name": "it is a label, and the entry's key is used as that",
    "* input.fileId": "an image without a `url` is refused",
    "skills/list forceReload": "every list looks at the files afresh",
    "app/* *": _NO_APPS,
    "plugin/* *": _NO_APPS,
    "model/list includeHidden": "no model is hidden",
    "account/read refreshToken": _NO_CHATGPT,
    "account/rateLimits/read *": _NO_CHATGPT,
    "account/login/start *": "every type of login but `apiKey` is refused",
    "mcpServer/resource/read connectorId": _NO_APPS,
    "mcpServer/resource/read originCallId": _NO_APPS,
    "mcpServer/resource/read target": _NO_APPS,
    "fuzzyFileSearch cancellationToken": "it only saves the work of an earlier search",
}


def is_ignored(param: str) -> bool:
    """`param` is "METHOD PARAM"."""
    return any(fnmatchcase(param, pattern) or fnmatchcase(param, f"{pattern}.*") for pattern in IGNORED)
