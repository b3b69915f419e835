"""What is known of a value before a run: its spec, and sizes that are symbolic or recorded."""
