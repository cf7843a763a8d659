# From the raw pixel hits of whole events to tracks of any pT, scored as TrackML's pixel benchmark is:
#   heptrkx train configs/full_event.yaml --set data.train=RAW
build:
  method: following
  detector: pixel
  filter_cut: 0.01
  filter_steps: 8000
  phi_sectors: 4 # for four times as many steps in training; events are reconstructed whole
train:
  epochs: 16
  validate_epochs: 8
tracks:
  particle_min_pt: 0.9
  particle_max_eta: 4
  fake: impure
