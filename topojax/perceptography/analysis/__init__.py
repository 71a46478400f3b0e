"""The analyses of the perceptography paper. docs/perceptography-analyses.md gives the methods."""
