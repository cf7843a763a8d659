"""Checking this machine's set-up and building what it lacks."""
