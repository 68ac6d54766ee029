"""The application: settings, chat commands, delivery, the HTTP API and the command line."""
