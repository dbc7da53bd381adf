"""Loading, evaluating and exporting agents."""
