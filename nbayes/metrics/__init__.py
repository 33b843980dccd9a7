"""Classification metrics and precision-recall curves, computed from counts that can be summed."""
