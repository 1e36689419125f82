"""Readers of crops, and the mmpretrain classes that serve them."""
