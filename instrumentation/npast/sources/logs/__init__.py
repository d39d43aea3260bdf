"""Read generations from logs and saved responses, as people have them. Nothing here does I/O."""
