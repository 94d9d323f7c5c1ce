"""What the readers share. A reader finds fields; the kit says what they mean.

finding a file's reader     signs, dispatch, clearing, mixed, nested
opening it                  documents, relayed, sqlite, wal
values of any type          fields
what counts mean            writers, counts, usage, responses
what else a call shows      sellers, terms, tools
what is missing, and why    gaps, failures
arms and grades             runs
"""
