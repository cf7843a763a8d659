"""What each task, model and engine is and needs. A new one is one entry in a table here.

A spec names its class by import path, and the package that holds such classes loads it.
"""
