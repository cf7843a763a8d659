"""`build.method=triplets`: hits in layers within a solenoid, joined three at a time."""
