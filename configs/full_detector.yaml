# From the raw hits of TrackML's whole detector, pixels and strips, to tracks above 1 GeV:
#   heptrkx train configs/full_detector.yaml --set data.train=RAW
build:
  method: triplets
  detector: full
  pt_target: 0.9
  windows_by_layer: true # a long strip measures 200 times less finely than a pixel
  window_efficiency: 0.9995
  second_efficiency: 0.995 # the default would take three times as long, for 0.4% of the tracks
  filter_cut: 0.02
  filter_hidden: 48
  filter_steps: 8000
  phi_sectors: 4 # for four times as many steps in training; events are reconstructed whole
model:
  hidden: 32
  steps: 5
train:
  epochs: 24
  validate_epochs: 8
  # A true edge weighs 3 if its particle is near the benchmark's pT or above, and else 1.
  true_edge_weight: 3
  low_pt: 0.9
  low_pt_weight: 0.33
tracks:
  score_cut: 0.8
  overlap: 25
  particle_min_pt: 1
  fake: impure
