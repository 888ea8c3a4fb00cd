"""Models, training data, the training loop and evaluation."""
