"""The running service: its accounts, locks, scheduler, launcher and sweep."""
