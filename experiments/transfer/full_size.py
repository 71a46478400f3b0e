"""The default plan at the paper's size, on the independent subject: 30 sequences for 4 channels."""

from lab import Lab, arguments
from methods import tried
from summaries import print_methods

import topojax as tj

options = arguments(__doc__).parse_args()
lab = Lab(options.photos, options.out)
print_methods(tried(lab, "full-size", 0, tj.PlanOptions(), every_method=False))
