"""What is predicted: a class for each task, with its targets, loss, metrics and outputs."""
