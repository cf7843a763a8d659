# Simulated events: needs no download. docs/config.md lists every key.
simulation:
  events: 80
  particles: 500
model:
  name: interaction
train:
  epochs: 20
