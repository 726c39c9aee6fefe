"""Readers for data sets in their official layouts, and the HDF5 store of prepared splits."""
