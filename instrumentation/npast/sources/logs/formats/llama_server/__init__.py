"""llama-server's log, from 2023 to today."""
