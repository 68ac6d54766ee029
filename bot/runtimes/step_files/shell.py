"""Fill in a command's arguments and references without a value ever becoming part of the script.

The value travels in the environment, and the placeholder becomes a reference to it, quoted to suit where it stands.
Misjudging the quotes could therefore garble a value, but never run it. Where the script itself has a text evaluated
again, as in arithmetic or `sh -c`, only a value that can do nothing there may pass.
"""

import re
from collections.abc import Callable, Mapping

from bot.runtimes.step_files import evaluation
from bot.runtimes.step_files.references import PLACEHOLDER, REFERENCE
from bot.settings.arguments import variable_for
from ledger.flows.references import Use

_MODIFIED = re.compile(r"\$\{#?([\w-]+)(?::[-=?+]?|[#%/=?+}])")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*(?:'([^']*)'|"([^"]*)"|(\\?)([\w.-]+))""")
# These are keywords only where a command could start. Between them, a ) ends a pattern and closes nothing.
_CASE_OR_ESAC = re.compile(
    r"(?:\A|[\n;&|(){!`]|\b(?:if|then|elif|else|while|until|do|esac)[ \t])(?=[ \t]*(case|esac)(?![^\s;&|)`<>]))"
)
_SINGLE, _DOUBLE, _BACKTICK, _PARENTHESIS, _ARITHMETIC, _TEXT, _CASE = "'", '"', "`", "(", "((", "<<", "case"
_CODE = (_PARENTHESIS, _BACKTICK, _CASE)
_SYNTAX = re.compile(r"""['"`$\\;&|<>(){}\r\n]""")
_MAX_DEPTH = 200

Values = Mapping[str, str | None]  # None for an argument whose value comes from a step.
# Names the variable that will carry what is written there, or gives None if that is the script's own.
Carry = Callable[[str, Use], str | None]


class Unfillable(Exception):
    pass


def fill_in(
    script: str, values: Values, carry: Carry, within: str = _PARENTHESIS, depth: int = 0, *, is_run: bool = False
) -> str:
    """Replace each placeholder in a script with a quoted reference to its variable.

    `is_run` says that it is a here-document that some program runs.
    """
    written, position = [], 0
    stack = [within]
    commands = {1: evaluation.Command(0)} if within in _CODE else {}  # By their depth in the stack.
    heredocs: list[tuple[re.Match[str], bool]] = []

    def use() -> Use:
        around = {command.use for command in commands.values()}
        is_index = stack[-1] != _SINGLE and evaluation.is_bash_arithmetic(script, position)
        if _ARITHMETIC in stack or Use.NUMBER in around or is_index:
            return Use.NUMBER
        if is_run or Use.CODE in around or evaluation.is_piped_to_shell(script, position):
            return Use.CODE
        return Use.WORD if stack[-1] in _CODE else Use.QUOTED

    keywords = {found.start(1): found[1] for found in _CASE_OR_ESAC.finditer(script)}
    while position < len(script):
        if depth + len(stack) > _MAX_DEPTH:
            raise Unfillable(f"The command is nested more than {_MAX_DEPTH} levels deep. Put it in a file.")
        inside, character = stack[-1], script[position]
        piece = taken = character
        is_code, height = inside in _CODE, len(stack)
        if (found := PLACEHOLDER.match(script, position)) and found[1] in values:
            taken, piece = found[0], _quoted(_argument(found[1], values[found[1]], carry, use()), stack)
        elif (found := REFERENCE.match(script, position)) and (variable := carry(found[0], use())):
            taken, piece = found[0], _quoted(variable, stack)
        elif (found := _MODIFIED.match(script, position)) and found[1] in values and inside != _SINGLE:
            raise Unfillable(
                f"The shell knows the argument {found[1]} as {variable_for(found[1])}. Use that in {found[0]}...}}."
            )
        elif inside == _SINGLE:
            if character == _SINGLE:
                stack.pop()
        elif character == "\\":
            piece = taken = script[position : position + 2]
        elif is_code and keywords.get(position) == "case":
            stack.append(_CASE)
        elif inside == _CASE and keywords.get(position) == "esac":
            stack.pop()
        elif script.startswith("$((", position) or (is_code and script.startswith("((", position)):
            piece = taken = "$((" if character == "$" else "(("
            stack.append(_ARITHMETIC)
        elif inside == _ARITHMETIC and script.startswith("))", position):
            piece = taken = "))"
            stack.pop()
        elif script.startswith("$(", position) or (character == "(" and (is_code or inside == _ARITHMETIC)):
            piece = taken = "$(" if character == "$" else "("
            stack.append(_PARENTHESIS)
        elif len(stack) > 1 and character == {_PARENTHESIS: ")"}.get(inside, inside):
            stack.pop()
        elif character == _BACKTICK or (is_code and character in (_SINGLE, _DOUBLE)):
            stack.append(character)
        elif is_code and character == "#" and (position == 0 or script[position - 1] in " \t\n;&|("):
            piece = taken = script[position : _line_end(script, position)]
        elif script.startswith("<<<", position):
            piece = taken = "<<<"
        elif is_code and _ARITHMETIC not in stack and (found := _HEREDOC.match(script, position)):
            piece = taken = found[0]
            heredocs.append((found, use() is Use.CODE or commands[height].runs_its_input))
        elif is_code and character == "\n":
            while heredocs:
                body, filled = _heredoc(
                    script, position + len(taken), *heredocs.pop(0), values, carry, depth + len(stack)
                )
                taken, piece = taken + body, piece + filled
        if len(stack) < height:
            commands.pop(height, None)
        elif len(stack) > height and stack[-1] in _CODE:
            commands[len(stack)] = evaluation.Command(position + len(taken))
        elif is_code:
            commands[height].note(script, position, position + len(taken))
        written.append(piece)
        position += len(taken)
    return "".join(written)


def _argument(name: str, value: str | None, carry: Carry, use: Use) -> str:
    if value is None:
        return carry(f"${{{name}}}", use) or variable_for(name)
    if use is Use.NUMBER and not re.fullmatch(r"-?[0-9]+", value):
        raise Unfillable(f"${{{name}}} is used in arithmetic, so its value must be a whole number.")
    if use is Use.CODE and (found := _SYNTAX.search(value)):
        raise Unfillable(
            f"${{{name}}} stands in a text that another shell or program runs, so its value cannot have {found[0]!r}. "
            f"Have that read the variable {variable_for(name)}."
        )
    return variable_for(name)


def _quoted(name: str, stack: list[str]) -> str:
    variable = f"${{{name}}}"
    if _ARITHMETIC in stack:
        return variable
    return {_SINGLE: f"""'"{variable}"'""", _DOUBLE: variable, _TEXT: variable}.get(stack[-1], f'"{variable}"')


def _line_end(script: str, position: int) -> int:
    end = script.find("\n", position)
    return len(script) if end < 0 else end


def _heredoc(
    script: str, start: int, opening: re.Match[str], is_run: bool, values: Values, carry: Carry, depth: int
) -> tuple[str, str]:
    """Return a here-document's text with its closing line, both as written and filled in."""
    word = opening[2] or opening[3] or opening[5] or ""
    indent = r"\t*+" if opening[1] else ""
    closing = re.compile(rf"^{indent}{re.escape(word)}$\n?", re.MULTILINE).search(script, start)
    body = script[start : closing.end() if closing else len(script)]
    if opening[5] and not opening[4]:
        return body, fill_in(body, values, carry, _TEXT, depth, is_run=is_run)
    used = [found[0] for found in PLACEHOLDER.finditer(body) if found[1] in values]
    if used := used or [found[0] for found in REFERENCE.finditer(body) if carry(found[0], Use.QUOTED)]:
        raise Unfillable(
            f"{used[0]} cannot be filled in inside a quoted here-document. "
            f"Pass it in `env`, or if the text is not a program, write <<{word} with no quotes."
        )
    return body, body
