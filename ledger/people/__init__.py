"""People's ids, routes, tokens and sign-ins."""
