"""Figures. `prepare` turns tables into plain `charts`, and `draw` gives those to matplotlib."""
