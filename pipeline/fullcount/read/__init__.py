"""The read stage: every file of every study through its reader, in parallel, into frames of evidence."""
