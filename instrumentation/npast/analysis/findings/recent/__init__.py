"""Findings that compare a request with recent ones."""
