"""A first study file for a folder of one's own. `start.py` has the steps in order."""
