"""Report work to Taskbell with the standard library alone."""
