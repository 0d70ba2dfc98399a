"""The public functions of the solver: checked inputs in, certified results out."""
