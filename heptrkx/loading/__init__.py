"""From stores to batches: selection, placement, splitting, sampling and augmentation."""
