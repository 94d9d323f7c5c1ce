"""Which parts of a path, and which fields, name the arm, the instance and the attempt."""
