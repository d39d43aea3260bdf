"""Play stored traffic on an engine as it ran and as changed, and compare the two.

`traffic` chooses the requests, `engine` starts each side, `playing` sends them, `figures` says what
the rounds show, and `rounds` takes turns between the sides.
"""
