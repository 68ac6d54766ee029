"""Tasks: their records, how they are created and ended, and how they are found."""
