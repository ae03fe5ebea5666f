"""The thresholds that decide a verdict or a doubt, each with its origin.

"Convention" marks a round number that we chose. Grid sizes and budgets, which change an estimate's
cost or precision but not what is said of it, stay beside their code.
"""

# Verdicts

#: The shift of each statistic, in posterior sds, that makes a pair sensitive. Convention: an end of
#: the interval moves by 0.5 when the sd grows by a quarter.
SENSITIVE_SHIFT = {"mean": 0.3, "sd": 0.3, "lower": 0.5, "upper": 0.5}
#: A pair is robust only if two errors cannot carry a shift to this multiple of that. Convention.
ROBUST_MARGIN = 1.5
#: A Bayes factor beyond this is "strong" on Jeffreys' scale.
STRONG_BAYES_FACTOR = 10.0

# Chains

#: Five draws for each of the fewest batches, eight, from which an error can be measured.
FEWEST_DRAWS = 40
#: The Monte Carlo error of a mean is then a tenth of its sd.
FEWEST_EFFECTIVE_DRAWS = 100
#: Convention. ArviZ warns from 1.01, which some of a thousand well-mixed effects pass by chance.
HIGHEST_RHAT = 1.05
#: The share of divergent transitions above which every result is unreliable. Convention.
MOST_DIVERGENT = 0.005
#: The share of a family's elements that may mix poorly. Convention.
MOST_POORLY_MIXED = 0.05
#: Log-densities that differ by less, beyond a constant, reweight no draw by over half a per cent.
DENSITY_TOLERANCE = 0.005
#: Control variates need every Stein term's mean within so many errors of zero. Convention: wide,
#: since it is the worst of hundreds of terms, whose errors come from as few as eight batches.
AGREEMENT_ERRORS = 5.5

# Quantities

#: The usual least count at which a binomial proportion is taken to be normal.
FEWEST_EVENTS = 10
#: The most of a sum of squares that one draw may hold. The share tends to zero just when the
#: variance is finite; the cut is a convention.
LARGEST_DRAW_SHARE = 0.25

# Importance weights

#: Pareto-smoothed estimates are unusable above this k (Vehtari and others, 2024).
HIGHEST_PARETO_K = 0.7
#: Above this k the weights have no variance.
FINITE_VARIANCE_K = 0.5
#: The effective draws that weights must leave. Convention: half of what chains must have.
FEWEST_WEIGHTED_DRAWS = 50
#: The share of a posterior that may lie beyond the last draw. For a normal one, that moves an end
#: of the 95% interval by 0.03 sd.
MOST_UNSEEN = 0.002
#: Draws are moved when weights leave less than this share of their precision. Convention.
LEAST_EFFICIENCY = 0.25
#: They are also moved when a shift's error is above this many posterior sds and this share of it:
#: a third of what the trial against refits accepts.
PRECISE_SDS, PRECISE_SHARE = 0.1, 0.2 / 3

# Moved draws

#: A phase ends when no coordinate keeps more correlation than this with its start. Convention.
FORGOTTEN = 0.25
#: A change of this many errors in a coordinate's mean or spread is drift: one in 16,000 by chance.
DRIFT_ERRORS = 4.0
#: The share of chains that may hardly move. Convention.
MOST_STUCK = 0.02
#: The effective draws that a run must reach: ArviZ's rule for four chains.
FEWEST_MOVED_DRAWS = 400
#: Pooled draws answer a value between them when its weights leave this many. Convention.
FEWEST_POOLED_DRAWS = 1000
#: Draws are added until a tipping value's error is under this share of the range. Convention.
TIPPING_PRECISION = 0.02

# Norms. All are conventions.

#: A norm is in doubt when more than this share of its square lies beyond the usual extreme draws.
NORM_TAIL_SHARE = 0.5
#: The same for the density ratio, whose tail has less weight than that of any quantity under it.
RATIO_TAIL_SHARE = 0.15
#: A basis has not converged when halving its cells still adds this share of the squared norm.
UNRESOLVED_SHARE = 0.1
#: A norm that lies beyond the draws is trusted only with a relative error below this.
FAR_NORM_ERROR = 0.07
#: The share of a posterior that may lie where its implied prior was not simulated.
UNSIMULATED_SHARE = 0.05
#: The bias that is allowed for, as a multiple of its order. Convention: with it, two errors cover
#: about 95% of exact norms, and without it as few as 74% in slow chains.
BIAS_FACTOR = 2.0

# Bounds. Conventions, where no origin is given.

#: A cell is trusted when its posterior mass has this relative error, which takes 25 draws.
TRUSTED_CELL_ERROR = 0.2
#: The most of a changed prior's distance, and of its posterior, on untrusted cells. Convention.
UNTRUSTED_SHARE = 0.1
#: The data rule out a prior, or a value, with a Bayes factor below this. Convention: ten times
#: past "decisive" on Jeffreys' scale.
LEAST_BAYES_FACTOR = 1e-3
#: The density and the draws disagree when a moment of the normal score differs by this many
#: posterior sds, and by this many Monte Carlo errors. Both are conventions.
STRAY_SDS, STRAY_ERRORS = 0.15, 6
#: Monte Carlo errors that make a difference real: the usual two, three for a trend, which is looked
#: for many times, and fewer for an untrusted cell that seems best, to err towards doubt.
SIGNIFICANT_ERRORS, TREND_ERRORS, UNTRUSTED_ERRORS = 2, 3, 1.5
#: A change of a bound by less than this share of it, or than this many posterior sds, is no change.
NEGLIGIBLE_SHARE, NEGLIGIBLE_SDS = 0.02, 0.01
#: A conditional mean has settled if it rises by less than this many posterior sds.
SETTLED_RISE = 0.05

# Numerical integrals. All are conventions.

#: A predictive density that misses a total of one by more has not been integrated well enough.
LARGEST_MASS_ERROR = 0.01
#: The last node of a grid may hold this share of a divergence, or this much outright.
LARGEST_END_SHARE, LARGEST_END_VALUE = 0.02, 1e-3
#: The error of a large-sample norm, as a share of the unconstrained norm.
LARGEST_LIMIT_ERROR = 5e-3
#: The share of a large-sample norm's square that may come from the outermost effects.
LARGEST_LIMIT_TAIL_SHARE = 0.01

#: A prior conflicts with the data when its two-sided p-value is below this. Convention.
CONFLICT_LEVEL = 0.05
