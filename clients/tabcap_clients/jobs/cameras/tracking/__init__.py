"""From what each sample shows to the things that come, rest and go."""
