"""One package a chat platform. Knows no SQL and no task rules."""
