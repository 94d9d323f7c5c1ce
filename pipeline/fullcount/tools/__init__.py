"""What can be done with a folder or a result: init, explain, check, verify, report and diff."""
