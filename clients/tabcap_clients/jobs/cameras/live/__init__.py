"""`tabcap watch`: the same engine on streams that never end."""
