"""What a run will do, worked out from sizes alone: steps, shapes, memory and the engine."""
