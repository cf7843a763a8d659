# Your own TrackML graphs. Name them on the command line:
#   --set data.train=graphs/train --set data.valid=graphs/valid
data:
  train: data/trackml/train
batching:
  graphs_per_step: 2
model:
  name: interaction
train:
  epochs: 110
  validate_epochs: 10
  augment: auto
  average_steps: 100
