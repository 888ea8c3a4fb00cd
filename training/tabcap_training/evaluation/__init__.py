"""Scoring a captioner against labelled pairs."""
