"""Blocks, their priors and their composition."""
