"""Make sense of what native/tap.c reports from inside llama-server."""
