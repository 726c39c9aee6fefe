"""Renders tables, audits results, and writes the report. It needs neither Ray nor MLflow."""
