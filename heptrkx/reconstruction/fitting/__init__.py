"""Fitting and scoring tracks, and calibrating the detector that the fit needs."""
