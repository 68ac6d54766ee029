"""How the result of a process that was only followed says that it is neither a success nor a failure."""

EXIT_UNKNOWN = "It has ended. Its exit code cannot be known, because Taskbell did not start it."
