"""The command line that needs no ledger: `taskbell run` and the commands that go with it."""

# Each has a module here, whose `main(words, connector)` gives the exit code.
COMMANDS = {
    "run": "Run a command as a task, and tell a chat when it ends.",
    "send": "Send a message, with any files, to a chat.",
    "ask": "Ask a person in chat, wait, and print the answer.",
    "hook": "Hear from Claude Code or Codex in chat, and answer it there.",
    "follow": "Tell a chat when a process that is already running ends.",
    "progress": "Report progress from inside `taskbell run`.",
    "flush": "Send the results and messages that are waiting on disk after an outage.",
    "tasks": "List, show, wait for and cancel tasks, and print their logs.",
}
