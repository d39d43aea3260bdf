"""Generations as lines of text."""
