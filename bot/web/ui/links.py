"""Where the pages are."""

from urllib.parse import quote, urlencode

HOME = "/ui/tasks"
SIGN_IN = "/ui/sign-in"


def link(*segments: str, **query: object) -> str:
    """Build a page's URL, leaving out parameters with no value."""
    path = "/".join(quote(segment, safe=":") for segment in segments)
    given = urlencode({name: value for name, value in query.items() if value})
    return f"/ui/{path}" + (f"?{given}" if given else "")
