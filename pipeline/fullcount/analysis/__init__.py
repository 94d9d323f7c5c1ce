"""The spine: find the files, read them, and count."""
