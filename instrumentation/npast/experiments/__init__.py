"""Test a finding: run a stored generation again, or score its tokens under another model."""
