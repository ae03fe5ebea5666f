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
#: Draws are moved where this many errors would carry a reweighted shift there. Its error is skewed:
#: a tail that has too few draws gives both a small shift and a small error. Convention.
WEIGHTED_ERRORS = 3.5
#: A Bayes factor beyond this is "strong" on Jeffreys' scale.
STRONG_BAYES_FACTOR = 10.0
#: A shift that is too close to call is a tie once its error is this share of the limit. Convention.
TIE_ERROR = 0.1
#: A decision is a tie once its probability has this error on the probit scale, which is 0.001 at
#: 0.975. Convention: the last digit that a report gives.
DECISION_TIE_ERROR = 0.017
#: A shift whose Monte Carlo error is above this share of it is quoted as rough. Convention.
ROUGH_SHARE = 0.15
#: Nearer to 0 or 1 than this, one probability is as good as another. Convention.
AS_GOOD_AS_CERTAIN = 0.001
#: Log weights with a larger sd, for each element, move it so far that a slope says nothing.
FARTHEST_SCREENED = 2.0
#: With this share of a posterior unseen, all that lies past an end of its interval may be. A
#: shift's bias may then be as large as the shift, and below it is taken to be in proportion.
WHOLLY_ROUGH = 0.025
#: A sensitive shift is also this many errors from zero. Convention: it is the largest of many.
NONZERO_ERRORS = 3
#: An event that no draw has may still have this many times its error: the rule of three.
UNSEEN_EVENT_ERRORS = 3
#: The first-order figures of format 1 have errors that ignore their bias, which can be this factor.
EXTRAPOLATION_MARGIN = 2.0
#: Such a figure is said to be out of the draws' reach beyond this many posterior sds. Convention.
FARTHEST_EXTRAPOLATED = 2.0
#: Format 1 does not mark events. Their variance is p(1 - p) within this share, as n / (n - 1) is
#: near enough to 1 from the fewest draws on.
EVENT_VARIANCE_TOLERANCE = 0.03
#: No larger an offset is there only to keep a scale or a covariance positive. Convention: a
#: hundred times the jitter of PyMC's Gaussian processes.
MOST_JITTER = 1e-4
#: A correlation matrix whose eigenvalues differ by more, as those of a smooth kernel do, is beyond
#: the reach of the draws when its correlations are doubled. Convention: a pair at 0.998.
MOST_CONDITION = 1000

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
#: The share of a posterior at which a simulated prior may be extrapolated: less than lies beyond
#: either end of a 95% interval.
MOST_EXTRAPOLATED = 0.02
#: A unit's weights must keep this share of the draws' precision, to stand with no test of their
#: tail. Convention: the log weights then have an sd under a half.
SCREENED_EFFICIENCY = 0.8

# Moved draws

#: A phase ends when no coordinate keeps more correlation than this with its start. Convention.
FORGOTTEN = 0.25
#: A change of this many errors in a coordinate's mean or spread is drift: one in 16,000 by chance.
DRIFT_ERRORS = 4.0
#: The share of trajectories that may diverge. About as much of a posterior is then hard to enter,
#: which for a normal one moves an end of the 95% interval by 0.05 sd.
MOST_DIVERGING = 0.003
#: Draws are moved until each error is under this many posterior sds or this share of its shift:
#: a fifth of what the trial against refits accepts, which leaves room for the trace's own error.
MOVED_SDS, MOVED_SHARE = 0.06, 0.04
#: The share of a variance that chains may keep to themselves for a whole run: a nested R-hat of
#: 1.025. Their spread, and so the error, includes it.
MOST_LASTING = 0.05
#: The share of chains that may hardly move. Convention.
MOST_STUCK = 0.02
#: The effective draws that a run must reach: ArviZ's rule for four chains.
FEWEST_MOVED_DRAWS = 400
#: Pooled draws answer a value between them when its weights leave this many. Convention.
FEWEST_POOLED_DRAWS = 1000
#: Draws are added until a tipping value's error is under this share of the range. Convention.
TIPPING_PRECISION = 0.02
#: Two sets of draws are bridged only if this many could belong to either.
FEWEST_SHARED = 10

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

# Whether the draws belong to the model

#: The chance that good draws fail, shared among all comparisons. A fifth of the 1% aimed at,
#: since the errors are themselves estimated.
FALSE_ALARMS = 0.002
#: The chance that good draws are suspected, which only costs time. Convention.
FALSE_SUSPICIONS = 0.05
#: An imbalance below so many of its sds is about that of a mean that is off by as many posterior
#: sds. Convention: a third of the shift that makes a verdict, which spares long runs.
LEAST_IMBALANCE = 0.1
#: A gap is the model's fault when the draw itself predicts so much of its variance. A density that
#: was recorded before another step moved the draw leaves at least half of it unpredicted.
EXPLAINED_GAP = 0.95
#: Where rounding allows a wider gap than this, agreement confirms nothing. Convention.
WIDEST_AGREEMENT = 0.05
#: A simulation is not the stored one when a sign test is this many errors out. Chance does that
#: to fewer than one element in a million.
MOST_SIGN_ERRORS = 5.2

# Peaks of the likelihood beyond the draws

#: An absorbed conflict makes the log-likelihood convex, and so leaves normal scores a variance of
#: at least 1. These are two errors less at 800 effective draws, and five.
CONVEX_VARIANCE, WEAK_VARIANCE = 0.9, 0.75
#: A peak is beyond the draws at this many posterior sds from their centre. Convention.
FAR_SDS = 2.5
#: A likelihood that climbs g at c prior sds leaves a mean score of about g / (c log(c / width)).
#: Below this, no peak of a plausible width makes up for the nominal prior's own tail.
LEAST_PULL = 0.1
#: A peak counts when the likelihood there is this much higher, in logs, than at the draws.
LEAST_RISE = 1.0
#: A mode is left out when Laplace's method gives it less than this share of the variance, in logs:
#: a thousandth, and a margin for that method's error, to which each coordinate adds.
NEGLIGIBLE_MODE, ERROR_A_COORDINATE = -9.0, 0.25
#: Two summits differ if they are this many sds apart, with this dip in log-density between them.
#: Conventions.
LEAST_GAP, LEAST_DIP = 0.25, 0.5
#: The mass has left the draws for a single summit if it is this much higher there, in logs: twenty
#: times, which is past the error of Laplace's method.
CLEAR_RISE = 3.0
#: A mode too light for one draw gets one if it adds this share of a variance, so that errors show
#: it. Convention.
FELT_VARIANCE = 0.05
#: The odds of two modes are of no use with a larger error, in logs. Convention.
LARGEST_ODDS_ERROR = 0.5
#: A norm is taken again when a second hump holds this share of its square, or when the likelihood
#: makes the density ratio's norm this many times what was estimated. Conventions.
HUMP_SHARE, MISSED_FACTOR = 0.01, 1.5
#: The chains have missed a mode when this much of the posterior lies beyond them. Convention: wide,
#: since it is by Laplace's method.
MISSED_MASS = 0.1
#: Cells have missed a likelihood that is this many times what they hold. Convention: past the
#: error of Laplace's method.
MISSED_CELL_FACTOR = 3.0
#: A plateau is looked for in a small model unless the data leave less of the prior's variance.
OVERRULED_VARIANCE = 0.01
#: The share of the squared density ratio that matters to a change of small distance. Convention.
FAR_SHARE = 1e-4
#: A missed stretch counts if half of the prior, put there, moves a mean by this many sds.
FELT_SDS = 0.1

# Derivatives in hyperparameters

#: A finite change is too rough when its bias may pass this, both as a share of the derivative and
#: in posterior sds per step. A bias is itself known only roughly, so no more is let stand.
ROUGH_DERIVATIVE = 0.1
#: A gradient stands if it misses the change, draw by draw, by less than this share. A smooth
#: density misses by about half a percent when a scale changes by a twentieth.
GRADIENT_TOLERANCE = 0.02
#: A narrower change overrules a wider one when they differ by this many errors.
CONTRADICTION = 3
#: A change that fewer draws cross has too skewed an error to overrule a wider one.
FEWEST_CROSSING = 50

# Numerical integrals. All are conventions.

#: A predictive density that misses a total of one by more has not been integrated well enough.
LARGEST_MASS_ERROR = 0.01
#: The last node of a grid may hold this share of a divergence, or this much outright.
LARGEST_END_SHARE, LARGEST_END_VALUE = 0.02, 1e-3
#: The error of a large-sample norm, as a share of the unconstrained norm.
LARGEST_LIMIT_ERROR = 5e-3
#: The share of a large-sample norm's square that may come from the outermost effects.
LARGEST_LIMIT_TAIL_SHARE = 0.01

# Conflict with the data

#: A prior conflicts with the data when its two-sided p-value is below this. Convention.
CONFLICT_LEVEL = 0.05
#: The draws enclose a likelihood that has fallen to this share of its peak at both their ends.
#: Convention: the half maximum.
ENCLOSED_HEIGHT = 0.5
#: An error in the surprise that is not worth reducing. Convention: it moves a p-value of 0.05 by
#: about 0.01.
PRECISE_SURPRISE = 0.1
#: A followed likelihood must give the draws' mean and sd to within so many posterior sds: six
#: errors at 400 effective draws. Past two errors it is tilted to fit them.
MOST_MISFIT, LEAST_MISFIT = 0.3, 0.1
#: A likelihood that is nowhere higher than this, in logs, above one of its ends has no peak.
#: Convention: a likelihood ratio of 1.05.
LEVEL_LIKELIHOOD = 0.05

# Leaving out data

#: Data with leverage h leave weights with moments up to order 1 / h. With eight, the tail is
#: not followed. Convention: in a normal model, two errors then cover 94% of exact shifts.
TAME_LEVERAGE = 1 / 8
#: So many of the most influential units get the engine's checks, even if their weights are nearly
#: even. Convention: more than a table or a plot shows.
LEADING_UNITS = 20
#: Weights that keep this share of the draws' precision gain little from integrating a unit's own
#: effects more finely. Convention: twice the share at which draws are moved.
EVEN_ENOUGH = 2 * LEAST_EFFICIENCY
#: Two log-likelihoods that differ by less, outright or as a share, differ by rounding alone: that
#: of a sum of 100,000 doubles.
SAME_LOG_LIKELIHOOD = 1e-11
#: No more than this share of the units is left out. Convention: the rest is then another study.
MOST_LEFT_OUT = 0.5
