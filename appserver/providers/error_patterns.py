"""What an error's words mean. Most servers have no code for a cause, and no two of them word it alike.

An error may quote the request or the model's output, which can say anything. So `own_words` comes first, and the other
functions take what it leaves.
"""

import re

# What follows one of these is quoted to the end. Code has quotes of its own, so the closing one cannot be found.
_UNREADABLE = (
    r"\b(pars(e|ing)|decod(e|ing)|unmarshal\w*|invalid|malformed|unparsable|bad) (\w+ ){0,3}?"
    r"((tool|function).?call|output(?! tok)|generation|input at pos)"
    r"|(tool|function).?call (\w+ )?(pars\w+|validation) (fail|err)"
)
_ECHO = (
    r"\braw ?[=:]|last read:|failed_generation|input_value=|\\{0,3}['\"](input|arguments|content)\\{0,3}['\"] ?:|```"
    rf"|(?:{_UNREADABLE})[^:'\"]{{0,40}}(?P<rest>:)"
)
# A gateway prints the error that it was given, as JSON or as Python does. That one's message is no quotation.
_RELAYED = (
    r"(?:(?:error|exception)[\w: ]{0,20} - b?'?\[?\{|['\"]error\\{0,3}['\"]).{0,200}?"
    r"['\"]message\\{0,3}['\"] ?: ?(\\{0,3}['\"])(.*?)(?:(?<!\\)\1 ?[,}]|$)"
)
_NAME = r"[\w.\[\]/:$@-]{1,80}"
# A name in quotes, or else a passage. If that has no closing quote, or several that could be it, it runs to the end.
_QUOTED = rf"(?<!\w)(['\"`])(?:(?P<name>{_NAME})\1|(?:(?!\1(?!\w)).)*\1(?!\w)(?!.*\1(?!\w))|.*)"
_FOREIGN_NAME = rf"(['\"`])(?!(inputs?|messages?|prompt|tools?|n_ctx|max_\w+)\b){_NAME}\1"

# A full context is something that the window holds, said to be too much, with no sign of another kind of limit.
_CONTENTS = r"context|\bn_ctx\b|\bctx\b|token|prompt|conversation|history|sequence|max_model_len|kv.cache|上下文"
_VAGUE_CONTENTS = r"\b(input|messages?|request|text|content|payload)\b|输入"
_SIZE = r"\b(long|longer|large|larger|big|length|size|window|capacity)\b|长"
_TOO_MUCH = (
    r"too (long|large|big|many|much|small)|exceed|overflow|surpass|overr[ua]n|(longer|larger|greater|bigger|more) than"
    r"|(not|n't|longer) fit|\d\W*>=?\W*(\w+\W+)?\d|<= *\d|\b(over|above|beyond|past) (the|its|this|max)"
    r"|\b(ran|runs?) out of|\bout of (context|room|space)|not enough|\bfull\b|exhausted|reached|\b(reduce|shorten)\b"
    r"|range of input|\bmax(imum)? (\w+ )?(context|prompt|input|sequence|length)"
    r"|\b(at most|up to|less than|fewer than|only) \d|limit(ed)? (is|of|to) \d|超|过长"
)
_OTHER_LIMITS = (
    r"per.(min|sec|hour|day|month)|\bTP[MD]\b|rate.?limit|quota|credit|billing|spend"
    r"|budget_tokens|please wait|again (later|in)"
    r"|too many (requests|connections|concurrent|tools|images)|deadline|cancel|time.?out|timed out|retries|expired"
    r"|pixel|dimension|image (\w+ )?(size|exceeds|is too|too)|header|call_id|\.(name|id|description)\b|\btools?[.\[]\d"
    r"|schema|grammar|\bpars(e|ing)|unexpected token|system memory"
)
_OUTPUT = r"max_(completion_|output_|new_)?tokens|(output|completion) tokens"
_INPUT = r"context|input|prompt|messages"

_NUMBER = r"(\d{1,3}(?:,\d{3})+|\d+k?)\b"
_LIMIT = r"(?:max(?:imum)?|limit(?:ed)?|context[ _](?:length|window|size)|n_ctx|max_model_len|allowed|at most|up to)"
# It cannot start with a quote, which also separates words: a run of quotes would take minutes to rule out.
_LINKING_WORD = r"(?!by\b|but\b|however\b|got\b|request|exceed)[a-z_]+(?:'[a-z]+)?"
# The ways to name a limit, the least doubtful first.
_NAMED_LIMITS = (
    rf"[<>]=? *(?:n_ctx\W+)?{_NUMBER}",
    rf"\[\d+, *{_NUMBER}\]",
    rf"\b{_LIMIT}\b[^\w.;,]+(?:{_LINKING_WORD}[^\w.;,]+){{0,5}}?{_NUMBER}",
    rf"\b{_NUMBER}[ -](?:tokens? )?(?:limit|max|context|window)",
)
_SMALLEST_LIMIT = 256


def own_words(said: str) -> str:
    """Without what the server quotes. A single name in quotes stays, since that is how a server names a field."""
    flags = re.IGNORECASE | re.DOTALL
    if echo := re.search(_ECHO, said, flags):
        said = said[: echo.start("rest" if echo["rest"] else 0)]
    if relayed := re.search(_RELAYED, said, flags):
        return own_words(said[: relayed.start()]) + " " + own_words(re.sub(r"\\{1,3}(['\"])", r"\1", relayed[2]))
    return re.sub(_QUOTED, lambda found: found[0] if found["name"] else " ", said, flags=flags)


def means_unreadable_answer(said: str) -> bool:
    """The server could not read what the model wrote. Another try may do better."""
    return _has(_UNREADABLE, said)


def wait_named(said: str) -> float | None:
    """In seconds, from words such as "try again in 1m30s" or "retry after 2 seconds"."""
    amount = r"(\d{1,6}(?:\.\d+)?) ?(ms|milli|h|m|s)"
    found = re.search(rf"(?i)(?:try again|retry) (?:in|after) ((?:{amount})+)", said)
    units = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
    return sum(float(number) * units[unit] for number, unit in re.findall(amount, found[1].lower())) if found else None


def means_full_context(said: str) -> bool:
    said = re.sub(_FOREIGN_NAME, " ", said)
    if not _has(_TOO_MUCH, said):
        return False
    if _has(r"context.(length|window|size)", said):
        return True
    if _has(_OTHER_LIMITS, said) or means_output_limit(said):
        return False
    return _has(_CONTENTS, said) or (_has(_VAGUE_CONTENTS, said) and _has(_SIZE, said))


def means_output_limit(said: str) -> bool:
    """The request allowed a longer answer than the model can give."""
    return _has(_OUTPUT, said) and not _has(_INPUT, said) and _has(_TOO_MUCH, said)


def limit_named(said: str) -> int | None:
    """The limit in a refusal that may also say how much was asked for, or by how much that was over."""
    for pattern in _NAMED_LIMITS:
        for number in re.findall(pattern, said.lower()):
            count = int(number.replace(",", "").replace("k", "000")[:12])
            if count >= _SMALLEST_LIMIT:
                return count
    return None


def means_spent_money(said: str) -> bool:
    spent = r"(credit balance|balance|credits?) (is |are )?(too low|exhausted)|insufficient (credit|balance|funds)"
    return _has(spent, said)


def means_no_such_model(status: int, said: str) -> bool:
    if status == 404 and _has(r"^(the )?model\b", said) and not mentions_images(said):
        return True
    return status in (400, 404) and _has(r"not a valid model|(invalid|unknown) model\b", said)


def means_stale_reasoning(said: str) -> bool:
    """Sealed reasoning is bound to an account, and at Anthropic to the very instructions and messages before it."""
    return _has(r"`(redacted_)?thinking` block|encrypted[ _]content|(invalid|corrupted) thought.?signature", said)


def mentions_images(said: str) -> bool:
    return _has(r"image|\bvision\b|multi.?modal|mmproj|text.only", said)


def means_text_only(said: str) -> bool:
    """The model takes no image at all, as opposed to not this one."""
    lacks = (
        r"not (\w+ )?support|n't support|unsupported|only support|no endpoints|unknown variant|is not an? |text.only"
    )
    this_one = r"format|invalid image|valid image|mime|media.type|size|pixel|dimension|corrupt|decode|animated|URLs"
    return mentions_images(said) and _has(lacks, said) and not _has(this_one, said)


def means_too_little_memory(said: str) -> bool:
    return _has(r"more system memory|out of memory|(unable|failed) to allocate|memory layout cannot be allocated", said)


def means_lasting_fault(said: str) -> bool:
    """Whether an internal server error would only come again."""
    return mentions_images(said) or _has("more system memory", said)


def _has(pattern: str, said: str) -> bool:
    return bool(re.search(pattern, said, re.IGNORECASE))
