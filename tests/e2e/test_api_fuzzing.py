"""schemathesis against the service's own description. The service has no platform, so it can send nothing."""

import re
from pathlib import Path

from tests.support.home import PEOPLE, TASKBELL

SCHEMATHESIS = Path(TASKBELL).with_name("schemathesis")
# Generated lookups would find nothing, and so never reach the code behind a 404.
CONFIG = """
[[operations]]
include-path-regex = "^/v1/tasks/"
parameters = {{ "path.lookup" = "{task_id}" }}

[[operations]]
include-path-regex = "^/v1/flows/"
parameters = {{ "path.lookup" = "{flow_id}" }}

# Nobody answers here, so a call that waited would use all its time.
[[operations]]
include-path-regex = "^/v1/questions"
parameters = {{ "query.wait" = 0 }}
"""


async def test_no_generated_call_gets_a_5xx_or_works_without_a_token(home):
    home.configure(**PEOPLE)
    await home.serve()
    flow = await home.post("/v1/flows", goal="work", controllerId="test")
    (home.path / "schemathesis.toml").write_text(CONFIG.format(task_id=await home.create(), flow_id=flow["flowId"]))
    result = await home.cli(
        *("run", f"{home.url}/openapi.json", "--header", f"Authorization: Bearer {home.token}"),
        *("--checks", "not_a_server_error,ignored_auth,response_schema_conformance", "--phases", "fuzzing"),
        *("--seed", 1, "--max-examples", 10, "--generation-database", "none", "--suppress-health-check", "all"),
        *("--max-redirects", 0, "--no-shrink", "--no-color"),
        program=SCHEMATHESIS,
    )
    assert result.code == 0, result.out + result.err
    paths = (await home.api.get("/openapi.json")).json()["paths"]
    assert int(re.search(r"Tested: (\d+)", result.out)[1]) == sum(map(len, paths.values()))
    home.check_log()
