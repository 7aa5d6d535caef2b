"""Reads what a suite's tests give the solution and what they expect back, without running them."""
