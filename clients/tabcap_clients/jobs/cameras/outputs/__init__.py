"""What becomes of events: files, clips, receivers, the search and the report."""
