"""Certified minimization of a regularized convex risk. It knows nothing of ranking."""
