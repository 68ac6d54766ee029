"""The command line that needs no ledger: `taskbell run` and the commands that go with it."""
