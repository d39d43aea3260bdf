"""The one way from a source to the sinks."""
