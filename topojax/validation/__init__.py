"""Published monkey experiments, repeated on a model. docs/validation.md has the protocols."""
