# taskbell cron add --name "Market brief" --cron "0 7 * * 1-5" --tz America/New_York \
#   --flow config/flows/market-brief.yaml --announce --to slack:channel:C1 --failure-to slack:channel:C2
name: Market brief
cwd: .
args:
  sources: {default: market-sources.json}
  stale_after_hours: {default: 24}
  outbox: {default: ~/briefs}
steps:
  # A failure here ends the run before anything is collected, and is told at the cron job's failure address.
  - id: preflight
    run: python3 market_brief.py preflight ${sources} ${outbox}
  - id: collect
    run: python3 market_brief.py collect ${sources} ${stale_after_hours}
    retry: {max: 3, delay_ms: 5000}
    timeout_ms: 60000
  - id: summarise
    run: python3 market_brief.py summarise
    stdin: $collect.json
  - id: approve
    approval: {prompt: "Send this brief?", timeout: 4h}
    stdin: $summarise.stdout
  - id: deliver
    run: python3 market_brief.py deliver ${outbox}
    stdin: $summarise.stdout
    when: $approve.approved
