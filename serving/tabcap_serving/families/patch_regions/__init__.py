"""Regions cut from the attention's patches by fixed rules, for checkpoints that have no learnt outlines."""
