"""The documented files, from the store alone."""
