"""The requests and responses of Ollama, on its own routes and those that imitate others."""
