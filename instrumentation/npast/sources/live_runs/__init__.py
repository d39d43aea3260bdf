"""The runs of a command that npast started, from its output, its processes and its exit."""
