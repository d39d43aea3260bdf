"""Capture from llama-cpp-python, in its own process. Importing this loads the engine."""
