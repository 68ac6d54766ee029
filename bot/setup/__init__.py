"""`taskbell init`: from no settings to a test notice."""
