"""What the readers share. A reader finds fields; the kit says what they mean."""
