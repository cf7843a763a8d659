# The `learned` method, whatever the detector, with a wider filter than its default:
#   heptrkx train configs/any_detector.yaml --set data.train=hits.csv
build:
  method: learned
  # The wish that the cuts are fitted to.
  segment_efficiency: 0.995
  max_edges_per_hit: 8
  filter_hidden: 48
train:
  epochs: auto
  validate_epochs: auto
tracks:
  score_cut: 0.6
  fake: impure
