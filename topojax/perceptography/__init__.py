"""Perceptography: evolve images that an observer takes for stimulation."""
