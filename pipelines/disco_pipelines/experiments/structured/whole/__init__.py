"""Rows that sample whole label vectors, so that DISCO Nets and graphical models can be compared."""
