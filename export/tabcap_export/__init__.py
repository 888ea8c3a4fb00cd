"""Turns a checkpoint into a verified, deployable model repository."""
