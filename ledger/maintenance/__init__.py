"""Work on the whole ledger: the sweep, the audit, imports, restores, and changes of people."""
