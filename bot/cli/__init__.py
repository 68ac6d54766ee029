"""The `taskbell` command. Heavy imports stay inside the commands that need them."""
