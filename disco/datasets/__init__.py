"""Readers for public data sets in their official layouts, and generators of synthetic data."""
