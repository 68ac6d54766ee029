"""Parse a step's `when`. From the loosest: `||`, `&&`, one comparison, `!`, brackets."""

import re

from bot.runtimes.step_files.references import PLACEHOLDER, REFERENCE, Scope
from bot.runtimes.step_files.tree import Node, StepFileError
from ledger.flows.conditions import COMPARISONS, FLAGS, Condition
from ledger.flows.references import fixed, parsed

_MAX_LENGTH = 4096
_MAX_DEPTH = 32
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?![\w.-])"
_WORD = r"[^\W\d][\w-]*"
_TOKEN = re.compile(
    rf"""\|\||&&|[=!<>]=|[()<>!]|{REFERENCE.pattern}|{PLACEHOLDER.pattern}
       |"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|{_NUMBER}|{_WORD}|[^\s()]+""",
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_INSTEAD = {"=": "==", "===": "==", "!==": "!=", "and": "&&", "or": "||", "not": "!", "&": "&&", "|": "||"}


def parse(node: Node, scope: Scope) -> Condition:
    written = node.text("A condition").strip()
    if written.lower() in FLAGS:
        return Condition("value", value=FLAGS[written.lower()])
    if len(written) > _MAX_LENGTH:
        raise StepFileError(node.line, f"A condition is limited to {_MAX_LENGTH:,} characters.")
    if re.search(r"(?:\$[\w.-]+)(?:[=!]==)|\s[=!]==\s", written):
        raise StepFileError(node.line, "A condition compares with == and !=, which convert nothing.")
    return _Parser(written, node.line, scope).whole()


class _Parser:
    def __init__(self, written: str, line: int, scope: Scope) -> None:
        self._tokens = [found[0] for found in _TOKEN.finditer(written)][::-1]
        self._line = line
        self._scope = scope

    def whole(self) -> Condition:
        condition = self._truth(self._joined("||", 0))
        if self._tokens:
            raise self._unexpected(self._tokens[-1])
        return condition

    def _takes(self, *wanted: str) -> str | None:
        return self._tokens.pop() if self._tokens and self._tokens[-1] in wanted else None

    def _joined(self, joiner: str, depth: int) -> Condition:
        operands: list[Condition] = []
        while not operands or self._takes(joiner):
            operands.append(self._joined("&&", depth) if joiner == "||" else self._comparison(depth))
        return Condition(joiner, tuple(map(self._truth, operands))) if operands[1:] else operands[0]

    def _comparison(self, depth: int) -> Condition:
        left = self._operand(depth)
        comparison = self._takes(*COMPARISONS)
        return Condition(comparison, (left, self._operand(depth, may_be_bare=True))) if comparison else left

    def _operand(self, depth: int, *, may_be_bare: bool = False) -> Condition:
        if depth > _MAX_DEPTH:
            raise StepFileError(self._line, f"A condition is nested at most {_MAX_DEPTH} levels deep.")
        if not self._tokens:
            raise StepFileError(self._line, "The condition ends where a value should follow.")
        token = self._tokens.pop()
        if token == "!":
            return Condition("!", (self._truth(self._operand(depth + 1, may_be_bare=may_be_bare)),))
        if token == "(":
            inner = self._joined("||", depth + 1)
            if not self._takes(")"):
                raise (
                    self._unexpected(self._tokens[-1])
                    if self._tokens
                    else StepFileError(self._line, "The condition lacks a ).")
                )
            return inner
        if REFERENCE.fullmatch(token):
            return Condition("reference", text=(self._scope.required(token, self._line, in_condition=True),))
        if found := PLACEHOLDER.fullmatch(token):
            return Condition("argument", text=self._scope.argument(found[1], self._line, "The condition"))
        if len(token) > 1 and token[0] == token[-1] and token[0] in "'\"":
            return self._string(re.sub(r"\\(.)", r"\1", token[1:-1], flags=re.DOTALL))
        if re.fullmatch(_NUMBER, token):
            return Condition("value", value=parsed(re.sub(r"^(-?)0+(?=\d)", r"\1", token)))
        if token in _CONSTANTS or (may_be_bare and re.fullmatch(_WORD, token)):
            return Condition("value", value=_CONSTANTS.get(token, token))
        raise self._unexpected(token)

    def _string(self, text: str) -> Condition:
        pieces = PLACEHOLDER.split(text)
        parts = (
            self._scope.argument(piece, self._line, "The condition") if at % 2 else (piece,)
            for at, piece in enumerate(pieces)
        )
        return Condition("string", text=tuple(part for each in parts for part in each))

    def _truth(self, condition: Condition) -> Condition:
        known = fixed(condition.text) if condition.kind == "argument" else None
        if known is not None and known.strip().lower() not in FLAGS:
            raise StepFileError(
                self._line, "An argument that stands alone in a condition must be true or false. Compare it with ==."
            )
        return condition

    def _unexpected(self, token: str) -> StepFileError:
        hint = (
            f"Write {_INSTEAD[token.lower()]}."
            if token.lower() in _INSTEAD
            else "A condition is made of references such as $STEP.json.count, ${arguments}, quoted texts, numbers, "
            "true, false and null, with == != < <= > >= && || ! and brackets."
        )
        return StepFileError(self._line, f"The condition cannot have {token[:40]!r} there. {hint}")
