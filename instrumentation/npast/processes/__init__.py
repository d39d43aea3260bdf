"""The recorder process, and what the process that handles requests needs to start and feed it."""
