# From the raw hits of whole events to tracks, scored as TrackML's pixel benchmark is:
#   heptrkx train configs/full_event.yaml --set data.train=RAW
build:
  method: triplets
  pt_target: 0.8
  filter_cut: 0.003
  filter_hidden: 48
  filter_steps: 8000
  phi_sectors: 4 # for four times as many steps in training; events are reconstructed whole
model:
  hidden: 32
  steps: 5
train:
  epochs: 20
  validate_epochs: 4
  # A true edge weighs 3 if its particle is near the benchmark's pT or above, and else 1.
  true_edge_weight: 3
  low_pt: 0.8
  low_pt_weight: 0.33
tracks:
  score_cut: 0.3
  particle_min_pt: 0.9
  particle_max_eta: 4
  fake: impure
