"""Seeded simulations of groups, segments, audits and label budgets, with a known truth."""
