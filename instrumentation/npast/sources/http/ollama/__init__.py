"""Capture from the HTTP traffic of Ollama."""
