"""`npast serve`: llama-cpp-python's server, with a fair queue and answers from the capture."""
