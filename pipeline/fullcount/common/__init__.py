"""Small things that every layer uses: errors, limits, safe text and progress."""
