"""HTTP plumbing that all of npast's servers share."""
