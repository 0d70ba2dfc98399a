"""The preconditioner: the Hessian of the SELE risk with its kinks smoothed, from a row sample.

Only pairs near the kink, s_i - s_j = 1, are curved, and each adds l_i (x_i - x_j)(x_i - x_j)^T. If
partners are taken to be typical rows, the sum is a covariance in which a row weighs as much as the
pairs that it has at the kink. Nothing here can make a certificate false.
"""
