"""Trials, their figures and plots, and the evaluator and runner around them."""
