"""The commands in a piece of shell, as tree-sitter-bash parses it.

That grammar is made for editors. It recovers from errors, and in a few places it parts from the shell without
reporting one. So the tree is checked against the text, and wherever they may differ the result is not `exact`.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from appserver.tools.shell.words import UNKNOWN, Words

_BASH = Language(tree_sitter_bash.language())
_CHUNK = 1024
_CLOSINGS_TRIED = 32

_PLAIN_NODES = {"program", "list", "pipeline", "command", "command_name", "&&", "||", ";", "|"}
_PLAIN_NODES |= {"word", "number", "concatenation", "raw_string", "string", "string_content", '"'}
_PLAIN_WORD = re.compile(r"""(?!=)(?:[\w%+,./:=@-]|'[^']*'|"[^"$`\\!]*"|\\.)++""")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_COMMANDS = ("command", "declaration_command", "unset_command")
# Nodes whose last child is the command that a redirection after them belongs to.
_CHAINS = ("list", "pipeline", "negated_command")
# Leaves in which the grammar overlooks a substitution.
_OPAQUE = ("word", "regex", "extglob_pattern", "string_content")
# What the grammar may take for one word: a line break and the next line's first word, or `{ {`.
_JOINED = re.compile(r"\n|[][{}]+\s")
_SPLIT = re.compile(rb"(?<=[^\s;&|])(?:\\\n)++[^\s;&|]")  # A line that is continued in the middle of a word.
_SUBSTITUTION = re.compile(r"\\.|`(?P<ticked>(?:[^`\\]|\\.)*+)`|(?P<opening>[$<>]\()|(?P<stray>`)", re.DOTALL)

_ANSI_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|[0-7]{1,3}|.)", re.DOTALL)
_ZSH_PATH = re.compile(rb"(?<![^\s;&|(])=[^\s=~]")  # To zsh, `=ls` is the path of `ls`.
_ANSI_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}


@dataclass
class Syntax:
    """What one piece of shell holds."""

    commands: list[tuple[Words, bool]] = field(default_factory=list)  # With whether a document is its input.
    documents: list[str] = field(default_factory=list)  # Here-documents and here-strings.
    substitutions: list[str] = field(default_factory=list)  # Scripts inside it that are still to be parsed.
    assigned: list[str] = field(default_factory=list)  # The values that it gives to variables.
    plain: bool = True  # It is literal words joined by `&&`, `||`, `;` and `|`.
    exact: bool = True


def parse(text: str, deadline: float) -> Syntax:
    """Raises TimeoutError once this thread's CPU clock passes `deadline`."""
    return _Walk(text.encode(errors="replace"), deadline).run()


def _check_time(deadline: float) -> None:
    if time.thread_time() > deadline:
        raise TimeoutError


def _tree(source: bytes, deadline: float) -> Node:
    def read(offset: int, _: object) -> bytes:
        """The parser holds the GIL. Feeding it in pieces lets other threads run, and lets us stop it."""
        return source[offset : offset + _CHUNK] if time.thread_time() < deadline else b""

    parser = Parser(_BASH)
    tree = parser.parse(source) if len(source) <= _CHUNK else parser.parse(read)
    _check_time(deadline)
    return tree.root_node


class _Walk:
    """One pass over a tree, in the order of the text. It keeps its own stack, as a tree may be very deep."""

    def __init__(self, source: bytes, deadline: float) -> None:
        self._source = source
        self._deadline = deadline
        self._found = Syntax()
        self._redirects: dict[int, list[Node]] = {}  # Those that follow a command, by the id of its node.
        self._dashes: set[int] = set()  # The starts of gaps that hold a lost dash.
        self._position = 0  # The end of the text that is accounted for.

    def run(self) -> Syntax:
        root = _tree(self._source, self._deadline)
        self._require(not root.has_error)
        stack = [(child, False) for child in reversed(root.children)]
        while stack:
            _check_time(self._deadline)
            node, quoted = stack.pop()
            self._found.plain &= node.type in _PLAIN_NODES
            children = self._visit(node, quoted)
            if node.type == "string" or not children:
                self._account_for(node.start_byte, node.start_byte if children else node.end_byte, quoted)
            quoted = node.type == "string" or (quoted and node.type != "command_substitution")
            stack += [(child, quoted) for child in reversed(children)]
        self._require(not self._gap(self._position, len(self._source)).strip(b" \t\n"))
        self._found.plain &= self._found.exact
        return self._found

    def _visit(self, node: Node, quoted: bool) -> list[Node]:
        """Returns the children that are still to be visited."""
        match node.type:
            case kind if kind in _COMMANDS:
                self._command(node)
            case "redirected_statement":
                self._attach_redirects(node)
            case "heredoc_redirect":
                self._document(node)
            case "herestring_redirect":
                self._found.documents.append(self._value(node.children[-1]))
            case "variable_assignment" | "for_statement":
                for value in node.children_by_field_name("value"):
                    self._found.assigned += map(self._value, value.named_children if value.type == "array" else [value])
            case "heredoc_body":
                return []
            case "command_substitution" if self._text(node).lstrip("$ \t").startswith("`"):
                self._find_substitutions(self._text(node), quoted)  # The grammar neither nests nor separates these.
                return []
            case "comment":
                self._require(self._source[max(node.start_byte - 1, 0) : node.start_byte] in b" \t\n;&|(")
            case "raw_string" | "ansi_c_string" if quoted:  # In "${a:-'b'}" the single quotes do not quote.
                self._find_substitutions(self._text(node), quoted)
            case kind if kind in _OPAQUE:
                self._find_substitutions(self._text(node), quoted)
                self._require(quoted or node.type != "word" or not _JOINED.match(self._text(node)))
        return node.children

    def _command(self, node: Node) -> None:
        """The grammar takes the words after a redirection as more of its target, so they are put back."""
        parts = [*node.children, *self._redirects.pop(node.id, ())]
        values: dict[int, str] = {}  # By where each word starts.
        for before, after in pairwise(parts):
            gap = self._gap(before.end_byte, after.start_byte)
            self._require(b"\n" not in gap)
            if gap.strip(b" \t") == b"-" and after.type in _REDIRECTS:  # It loses the dash of `python - <<EOF`.
                values[before.end_byte] = "-"
                self._dashes.add(before.end_byte)
        words: list[Node] = []
        redirects: list[Node] = []
        for part in _flattened(parts):
            if part.type in _REDIRECTS:
                redirects.append(part)
            elif part.type != "comment" and (words or part.type != "variable_assignment"):
                words.append(part)
        starts = {redirect.start_byte for redirect in redirects}
        words = [word for word in words if not (word.end_byte in starts and self._text(word).isdigit())]  # `0<file`
        for word in words:  # With no blank before it, it is the rest of another word.
            self._require(word == parts[0] or self._source[word.start_byte - 1] in b" \t\n")
        self._require(all(word.type != "regex" for word in words))  # After `=~`, it reads on past blanks and `;`.
        for redirect in redirects:  # To a plain `sh`, `&>` ends the command, and the next word starts another.
            self._require(not (self._text(redirect).startswith("&>") and _overflow(redirect)))
        self._found.plain &= all(_PLAIN_WORD.fullmatch(self._text(word)) for word in words)
        if words:
            self._found.plain &= "=" not in self._text(words[0])
            fed = any(redirect.type != "file_redirect" for redirect in redirects)
            values |= {word.start_byte: self._value(word) for word in words}
            self._found.commands.append((tuple(values[start] for start in sorted(values)), fed))

    def _attach_redirects(self, statement: Node) -> None:
        redirects = [child for child in statement.children if child.type in _REDIRECTS]
        redirects += self._redirects.pop(statement.id, ())
        body = statement.child_by_field_name("body")
        while body and body.type in _CHAINS:
            body = body.children[-1]
        if body and body.type in (*_COMMANDS, "redirected_statement"):
            self._redirects[body.id] = redirects
        else:
            self._require(all(part.type in _REDIRECTS for part in _flattened(redirects)))

    def _document(self, redirect: Node) -> None:
        """The grammar ends a document at any line that starts with the delimiter. The shell wants the whole line."""
        parts = {child.type: child for child in redirect.children}
        if not {"heredoc_start", "heredoc_body", "heredoc_end"} <= parts.keys():
            self._found.exact = False
            return
        opening = self._text(parts["heredoc_start"])
        delimiter = re.sub(r"""["'\\]""", "", opening)
        start = self._source.rfind(b"\n", 0, parts["heredoc_body"].start_byte) + 1
        end = self._source.find(b"\n", parts["heredoc_end"].end_byte)
        text = self._source[start : end if end >= 0 else None].decode(errors="replace")
        expands = opening == delimiter
        lines = (re.sub(r"(\\\\)|\\\n", r"\1", text) if expands else text).split("\n")
        if "<<-" in parts:
            lines = [line.lstrip("\t") for line in lines]
        self._require(lines.pop() == delimiter and delimiter not in lines and not re.search("[;&|<>()]", opening))
        body = "\n".join(lines)
        if expands:
            self._find_substitutions(body, quoted=True)
            body = re.sub(r"\\([$`\\])", r"\1", body)
        self._found.documents.append(body)

    def _find_substitutions(self, text: str, quoted: bool) -> None:
        position = 0
        while found := _SUBSTITUTION.search(text, position):
            position = found.end()
            if found["ticked"]:
                escaped = r'\\([$`\\"])' if quoted else r"\\([$`\\])"
                self._found.substitutions.append(re.sub(escaped, r"\1", found["ticked"]))
            elif found["opening"] == "$(" or (found["opening"] and not quoted):
                position = self._take_substitution(text, found.start())
            elif found["stray"]:
                self._found.exact = False

    def _take_substitution(self, text: str, start: int) -> int:
        """It ends at the first `)` with which it parses. Returns the position after that."""
        for closing in islice(re.compile(r"\)").finditer(text, start), _CLOSINGS_TRIED):
            script = ": " + text[start : closing.end()]
            if not _tree(script.encode(), self._deadline).has_error:
                self._found.substitutions.append(script)
                return closing.end()
        self._found.exact = False
        return len(text)

    def _account_for(self, start: int, end: int, quoted: bool) -> None:
        """The grammar skips a carriage return or an escaped blank as if it were a space. The shell does not."""
        if not quoted:
            self._require(not self._gap(self._position, start).strip(b" \t\n") or self._position in self._dashes)
            self._require(not _SPLIT.match(self._source, self._position))
        self._position = end

    def _gap(self, start: int, end: int) -> bytes:
        gap = self._source[start:end]
        self._found.plain &= b"\\" not in gap
        return gap.replace(b"\\\n", b"")

    def _require(self, agrees: bool) -> None:
        self._found.exact &= agrees

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def _value(self, node: Node) -> str:
        return word_value(node, self._source)


def _flattened(parts: list[Node]) -> Iterator[Node]:
    for part in parts:
        yield part
        if part.type in _REDIRECTS:
            yield from _flattened(_overflow(part))


def _overflow(redirect: Node) -> list[Node]:
    """The words and further redirections that the grammar has put inside a redirection."""
    if redirect.type == "heredoc_redirect":
        return [*redirect.children_by_field_name("argument"), *redirect.children_by_field_name("redirect")]
    closes = any(child.type in ("<&-", ">&-") for child in redirect.children)
    return redirect.children_by_field_name("destination")[0 if closes else 1 :]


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
