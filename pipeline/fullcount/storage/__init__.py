"""Local and remote files, and their bytes as JSON records."""
