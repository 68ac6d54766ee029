"""What is true about background work. Knows no network and no chat platform."""
