"""Send notices from the ledger to the platforms."""
