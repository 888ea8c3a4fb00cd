"""Training sets: the pair format, and what makes or converts them."""
