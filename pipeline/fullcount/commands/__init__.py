"""One module per command: its options, and the call into the Python API."""
