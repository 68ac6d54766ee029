"""The kinds of work that Taskbell runs."""
