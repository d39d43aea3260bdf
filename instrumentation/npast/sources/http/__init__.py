"""Capture from the HTTP traffic of llama-server."""
