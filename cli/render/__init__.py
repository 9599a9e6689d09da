"""Turns runs, teams and reports into terminal text."""
