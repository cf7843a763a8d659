"""Typed settings, read from YAML, flags or the original trainer's spellings."""
