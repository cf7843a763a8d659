# Your own TrackML graphs. Name them on the command line:
#   --set data.train=graphs/train --set data.valid=graphs/valid
data:
  train: data/trackml/train
batching:
  graphs_per_step: 2
model:
  name: interaction
train:
  epochs: 50
  validate_epochs: 10
