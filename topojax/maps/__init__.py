"""Maps on the sheet: selectivity, orientation, smoothness and patches."""
