"""The `tabcap` command."""
