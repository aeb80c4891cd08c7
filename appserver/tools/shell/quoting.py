"""The value of a parsed word: without its quotes, and with `UNKNOWN` for whatever the shell would expand."""

import re

from tree_sitter import Node

from appserver.tools.shell.words import UNKNOWN

_ANSI_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|[0-7]{1,3}|.)", re.DOTALL)
_ZSH_PATH = re.compile(rb"(?<![^\s;&|(])=[^\s=~]")  # To zsh, `=ls` is the path of `ls`.
_ANSI_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}


def word_value(node: Node, source: bytes) -> str:
    text = source[node.start_byte : node.end_byte].decode(errors="replace")
    match node.type:
        case "command_name" | "translated_string":
            return "".join(word_value(child, source) for child in node.named_children)
        case "concatenation":
            return _joined(node, source)
        case "variable_assignment":
            return "".join(word_value(child, source) for child in node.children)
        case "word" if _ZSH_PATH.match(source, node.start_byte):
            return f"{UNKNOWN}/{_unquoted(text[1:])}"
        case "word":
            return _unquoted(text)
        case "raw_string":
            return text[1:-1]
        case "string":
            return _double_quoted(node, source)
        case "ansi_c_string":
            return _ANSI_ESCAPE.sub(_ansi_character, text[2:-1])
        case "process_substitution":
            return f"/dev/fd/{UNKNOWN}"
        case "number" | "variable_name" if not node.children:
            return text
    return UNKNOWN if node.is_named or text == "``" else text


def _joined(node: Node, source: bytes) -> str:
    """The grammar makes each bare bracket and brace a part of its own, so a list such as `{a,b}` shows only here."""
    parts = node.children
    values = [word_value(part, source) for part in parts]
    bare = [value if part.type == "word" else "" for part, value in zip(parts, values, strict=True)]
    for position, part in enumerate(parts[:-1]):
        if part.type == "$" and parts[position + 1].type == "string":  # $"text"
            values[position] = ""
    lists = "{" in bare and any("," in text or ".." in text for text in bare)
    if lists or ("[" in bare and "]" in bare):
        brackets = [position for position, text in enumerate(bare) if text in ("{", "}", "[", "]")]
        values[brackets[0] : brackets[-1] + 1] = [UNKNOWN]
    return "".join(values)


def _unquoted(text: str) -> str:
    text = re.sub(r"^~[\w+-]*", UNKNOWN, text)
    return re.sub(r"\\\n|\\(.)|([*?])", lambda found: UNKNOWN if found[2] else found[1] or "", text)


def _double_quoted(node: Node, source: bytes) -> str:
    """The text between the expansions is taken from the source, as the grammar leaves line breaks out."""
    pieces = []
    position = node.start_byte + len(source[node.start_byte : node.end_byte].partition(b'"')[0]) + 1
    for child in node.named_children:
        if child.type != "string_content":
            written = source[child.start_byte : child.end_byte]
            blanks = len(written) - len(written.lstrip())  # It counts the blanks before an expansion as part of it.
            pieces.append(source[position : child.start_byte + blanks])
            position = child.end_byte
    pieces.append(source[position : node.end_byte - 1])
    return re.sub(r'\\\n|\\([$`"\\])', r"\1", UNKNOWN.encode().join(pieces).decode(errors="replace"))


def _ansi_character(escape: re.Match[str]) -> str:
    code = escape[1]
    if code[0] in "xu" and code[1:]:
        return chr(int(code[1:], 16))
    if code[0] in "01234567":
        return chr(int(code, 8) & 0xFF)
    return _ANSI_LETTERS.get(code, UNKNOWN)
