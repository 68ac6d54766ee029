# taskbell tasks flow run config/flows/weekly-report.yaml --arg outbox=/tmp/reports --wait
name: Weekly report
cwd: .
args:
  team: {default: platform, description: Whose tickets to count}
  outbox: {default: ~/reports, description: The folder that the report is delivered to}
steps:
  - id: gather
    run: python3 weekly_report.py gather ${team}
  - id: generate
    run: python3 weekly_report.py generate
    stdin: $gather.json
  - id: deliver
    run: python3 weekly_report.py deliver ${outbox}
    stdin: $generate.stdout
    retry: {max: 3, backoff: exponential}
