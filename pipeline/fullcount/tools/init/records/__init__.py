"""Home-made records: where their runs are, and which fields hold usage and grades."""
