"""Sums of the ledger, from agents up to studies, and the public shape of each table."""
