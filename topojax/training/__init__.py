"""Lay out and train TDANNs, and train the generator."""
