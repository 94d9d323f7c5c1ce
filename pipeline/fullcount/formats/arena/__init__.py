"""The SWE arena's three formats, `ledger`, `run` and `report`. The other modules are what those share."""
