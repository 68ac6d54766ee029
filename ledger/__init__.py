"""The durable record of background work. It knows no network and no chat platform."""
