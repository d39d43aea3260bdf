"""The proxy in front of llama-server, for `npast proxy` and `npast run`."""
