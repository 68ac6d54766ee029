"""The Control UI: pages rendered on the server, which act as the owner."""
