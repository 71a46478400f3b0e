"""Ranking, gradient refinement, several contacts and random controls, on the subject."""

from lab import Lab, arguments
from methods import EXPERIMENTS, results_of
from summaries import print_methods

options = arguments(__doc__).parse_args()
lab = Lab(options.photos, options.out)
first, second = (results_of(lab, experiment) for experiment in EXPERIMENTS)
print_methods({method: first[method] + second[method] for method in first})
