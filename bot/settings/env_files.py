"""Read a job's `env_file`."""

import io
import re
from pathlib import Path

from ledger.errors import Invalid
from ledger.flows.environment import VALUE_LIMIT, fits

VARIABLE_NAME = r"(?!TASKBELL_)[A-Za-z_][A-Za-z0-9_]*"
_MAX_BYTES = 1024 * 1024


def read(path: Path) -> dict[str, str]:
    """Return the variables, with nothing filled in. An error never quotes a line, since that may hold a secret."""
    from dotenv.parser import parse_stream

    variables = {}
    for binding in parse_stream(io.StringIO(_text(path))):
        if binding.key is None and not binding.error:
            continue
        name, value, written = binding.key or "", binding.value, binding.original.string
        line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        if value is None or "\0" in value or not re.fullmatch(VARIABLE_NAME, name):
            problem = "cannot set a TASKBELL_ variable" if name.startswith("TASKBELL_") else "is not NAME=value"
            raise Invalid(f"Line {line} of the env_file {path} {problem}.")
        if not fits(name, value):
            raise Invalid(f"Line {line} of the env_file {path} is longer than {VALUE_LIMIT}.")
        variables[name] = value
    return variables


def _text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():  # Opening a pipe could wait for ever.
            raise Invalid(f"The env_file {path} is not a plain file.")
        if path.stat().st_size > _MAX_BYTES:
            raise Invalid(f"The env_file {path} is larger than the limit of 1 MiB.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"The env_file {path} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise Invalid(f"The env_file {path} cannot be read: {error.strerror}.") from None
