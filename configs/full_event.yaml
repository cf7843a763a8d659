# From the raw hits of whole events to tracks, scored as TrackML's pixel benchmark is:
#   heptrkx train configs/full_event.yaml --set data.train=RAW
build:
  method: triplets
  pt_target: 0.7
  window_efficiency: 0.9995
  filter_cut: 0.003
  phi_sectors: 4
model:
  hidden: 32
  steps: 4
train:
  epochs: 6
tracks:
  particle_min_pt: 0.9
  particle_max_eta: 4
  scored: targets
  fake: impure
