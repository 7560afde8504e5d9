"""Colours text with Pygments, where that is installed.

A coloured line is a sequence of runs: MARK, one letter for the colour, and the text. Lines without MARK are plain.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

MARK = "\x01"
_PLAIN = "_"
# The first kind that a token belongs to decides.
_COLOURS = {
    "Comment": "c",
    "String": "s",
    "Number": "n",
    "Keyword.Type": "t",
    "Keyword": "k",
    "Operator.Word": "k",
    "Name.Variable": "v",
    "Name.Tag": "v",
    "Name.Function": "f",
    "Name.Decorator": "f",
    "Name.Label": "f",
    "Name.Entity": "l",  # a layout
    "Name.Builtin": "t",
    "Name.Attribute": "a",
}
_NUMBER = r"-?\b(0[xf][0-9a-fA-F]+|\d+(\.\d+)?(e[-+]\d+)?)\b"
# Pygments has no lexer for tile IR or SASS, and those for PTX and AMDGCN know no recent instructions.
_RULES = {
    "ir": [
        (r'"[^"]*"', "String"),
        (r"%\w+", "Name.Variable"),
        (r"\^\w+", "Name.Label"),
        (r"<\d+:[^>]*>", "Name.Entity"),
        (r"\b(shared|ptr|i\d+|b?f\d+\w*)\b", "Keyword.Type"),
        (r"\w+=([a-z]\w*)?", "Name.Attribute"),
        (_NUMBER, "Number"),
        (r"[a-z]\w*", "Keyword"),
    ],
    "assembly": [
        (r"/\*.*?\*/|//.*|# .*|; [^{}]*$", "Comment"),
        (r'"[^"]*"', "String"),
        (r"^[\w.$]+:|(\$L|\.L)\w+", "Name.Label"),
        (r"@!?%?\w+", "Name.Attribute"),
        (r"%[\w.]+|\b(U?[RP](\d+|[ZT])|[sva]\d+|[sva](?=\[)|vcc|exec)\b", "Name.Variable"),
        (r"(?:\.|::)\w+", "Keyword.Type"),
        (r"(?<![,:\]\d)] )(?<![^\s{])[A-Za-z]\w*", "Keyword"),
        (_NUMBER, "Number"),
        (r"\w+", "Text"),
    ],
}


@cache
def _lexer(language: str) -> Any:
    try:
        from pygments.lexer import RegexLexer
        from pygments.lexers import get_lexer_by_name
        from pygments.token import string_to_tokentype
    except ImportError:
        return None
    if language not in _RULES:
        return get_lexer_by_name(language)
    rules = [(pattern, string_to_tokentype(kind)) for pattern, kind in [*_RULES[language], (r"\s+|.", "Text")]]
    lexer = type("Lexer", (RegexLexer,), {"tokens": {"root": rules}})
    return lexer()


def is_available() -> bool:
    return _lexer("python") is not None


@cache
def _colour(token: Any) -> str:
    name = ".".join(token).removeprefix("Literal.") + "."
    return next((letter for kind, letter in _COLOURS.items() if name.startswith(kind + ".")), _PLAIN)


def coloured(lines: Iterable[str], language: str) -> list[str]:
    plain, lexer = [line.replace(MARK, "\ufffd") for line in lines], _lexer(language)
    if not lexer:
        return plain
    if language != "python":  # these have no token that spans lines, and a line alone cannot derail the next
        return [_runs(lexer, line)[0] for line in plain]
    return _runs(lexer, "\n".join(plain))[: len(plain)]


def _runs(lexer: Any, text: str) -> list[str]:
    lines, last = [""], _PLAIN
    for _, token, value in lexer.get_tokens_unprocessed(text + "\n"):
        for at, part in enumerate(value.split("\n")):
            if at:
                lines.append("")
                last = _PLAIN
            if part.strip() and _colour(token) != last:
                last = _colour(token)
                lines[-1] += MARK + last
            lines[-1] += part
    return lines
