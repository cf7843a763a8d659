# From the raw hits of TrackML's whole detector, pixels and strips, to tracks of any pT:
#   heptrkx train configs/full_detector.yaml --set data.train=RAW
build:
  method: following
  filter_steps: 8000
  phi_sectors: 4 # for four times as many steps in training; events are reconstructed whole
train:
  epochs: 16
  validate_epochs: 8
tracks:
  score_cut: 0.4
  fake: impure
