"""`npast demo`: a small real model and a few requests to it."""
