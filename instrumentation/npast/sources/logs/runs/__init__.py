"""Read each life of an engine from its lines: its start-up, and how it ended."""
