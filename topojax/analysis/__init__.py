"""What stimulation did to an animal's choices. Needs NumPy and SciPy, and no JAX."""
