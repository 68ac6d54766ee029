"""Ways in that other programs already speak: ping URLs and CI webhooks."""
