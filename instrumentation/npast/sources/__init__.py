"""Sources fill a `Generation` from an engine, its HTTP API or its logs. They know no sink."""
