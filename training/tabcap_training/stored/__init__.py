"""What only stored files need. Nothing that is trained today uses it.

`compact.py` is the network of the `compact` family, whose checkpoints still load and export. `runs.py` opens run states
of formats 1 and 2. `bundled/` has the spec and the tokenizer, but not the weights, of each model that such a run may
have begun from, under the start of its hash.
"""
