"""Files and streams, both yielding frames."""
