"""The second stage: findings that compare a generation with others.

Each check gets the `Case`, which leads to the turn that it continues, and the `Window` of recent
generations. Neither grows with the traffic, so a check may read all of both.
"""
