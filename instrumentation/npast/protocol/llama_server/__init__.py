"""Read llama-server's requests and responses, of any age and route. Nothing here does I/O."""
