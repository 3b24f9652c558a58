"""Brings the journal into the audit."""
