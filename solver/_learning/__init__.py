"""Learning a score from few labels: what the guard and the estimators share."""
