"""What the readers of the SWE arena's ledger, run folders and reports share."""
