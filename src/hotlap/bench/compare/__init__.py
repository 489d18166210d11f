"""Judges NEW against BASE, measures suspects again, and bisects."""
