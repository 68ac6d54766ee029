"""What the client's supervisor needs on the service's machine: the service's own work, and a way to the ledger."""

FALLBACK = "bot.supervisor.ledger_transport"  # For `Connector`, which imports it only when no service answers.
