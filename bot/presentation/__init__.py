"""The phrases and cards that show tasks, flows and approvals."""
