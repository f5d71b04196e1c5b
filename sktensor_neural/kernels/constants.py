"""Numbers and array layouts that the kernels and their torch twins share."""

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-10
# A row's moments advance only when it is touched, so their memory is shorter.
ROW_BETA2 = 0.99

# Columns of `stats`, (rows, 4).
EVIDENCE = 0  # total weight of the row's entries in an epoch
PRIOR_SHARE = 1  # 1 / the number of batches expected to touch it in an epoch
STRIDE = 2  # its multiple of the learning rate
MASS = 3  # 1 - ROW_BETA2 ** touches, Adam's correction

# Planes of `columns`, (N_PLANES, modes, width).
MEAN = 0  # the prior's mean
PRECISION = 1  # the prior's precision
FISHER = 2  # what one unit of evidence adds to the precision
STEP = 3  # the multiple of the learning rate; 0 freezes a column
PULL = 4  # the L2 strength: the precision, times the dispersion
FLOOR = 5  # the least value
N_PLANES = 6

# Planes of `anchors`, (rows, 2, width), which stand in for MEAN and PULL unless there are none.
CENTRE, GRIP = range(2)

# Scales a uniform int32 to unit variance.
UNIT_NOISE = 3**0.5 / 2**31

# Losses. LINEAR is the score itself, whose gradient is the Jacobian.
BERNOULLI, GAUSSIAN, POISSON, LINEAR, SOFTMAX = range(5)
# Once a rate is this many times (its target + 1), in units of the mean count, the Poisson loss
# goes on as a straight line. One wild score would otherwise swamp Adam's moments.
MAX_OVERSHOOT = 100.0
