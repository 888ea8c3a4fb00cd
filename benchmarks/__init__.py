"""Speed and memory, measured against the authors' way of computing. `make bench` runs it."""
