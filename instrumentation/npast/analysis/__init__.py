"""Pure functions of records: findings and comparisons."""
