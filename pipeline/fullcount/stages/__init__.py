"""The stages between evidence and tables. Each is a pure function: frames in, frames out."""
