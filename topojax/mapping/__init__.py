"""From a model to a brain: which electrodes are good, and which model sites stand for them."""
