"""What only stored checkpoints and repositories need, so that they go on answering. Nothing new should build on it.

    regions, splitting, instances    changes cut from the attention's patches, for checkpoints without learnt outlines
    nouns                            the `compact` family's categories, which are words of its decoder
    growing                          the decoder's loop in repositories of format 1
    attending                        TAB4IDC's first stage on a GPU in repositories of format 2

The `compact` family's spec is in `tabcap.spec.earlier`.
"""
