"""Figures of an estimate, in the user's units and names."""
