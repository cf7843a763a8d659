"""The networks, and the engines that run their blocks."""
