data:
  train:
  - simulated events
  valid: null
  coordinates: auto
  attributes:
    nodes: null
    edge_index: null
    senders: null
    receivers: null
    edge_features: null
    labels: null
    edge_weight: null
    node_labels: null
    particle_id: null
    hit_id: null
    hit_weight: null
    pt: null
    eta: null
  node_features: null
  columns: null
  tree: null
  noise_id: null
  units:
    length: null
    momentum: null
  cells: true
  edge_feature_layout: auto
  skip_bad: false
  allow_unlike: false
  edge_features: true
  max_nodes: null
  max_edges: null
  oversize: drop
  halo: null
  store: disk
  feature_store: null
  shared_dir: /dev/shm
  node_target: auto
  pt_cut: null
simulation:
  events: 80
  particles: 500
  spread: 0.25
  noise: 0.05
  seed: 0
  generator: builtin
  particles_from: null
  pileup: 1.0
  vertex_spread: 55.0
  field: uniform
  overlaps: 0.0
  displaced: 0.0
batching:
  mode: bucket
  graphs_per_step: 1
  max_shapes: 6
  share_graphs: true
sampling:
  fanout: null
  batch_size: 1024
  read_ahead: auto
  evaluation: exact
model:
  name: perceptron
  task: triplet
  hidden: 32
  steps: 1
  heads: null
  reversible: false
  coupling: additive
  directed: false
  inputs: auto
  dropout: 0.0
  options: {}
train:
  epochs: 10
  max_steps: 7720
  time_limit: null
  seed: 0
  learning_rate: 0.008
  schedule: linear
  optimiser: adam
  weight_decay: 0.0
  momentum: 0.0
  loss: cross_entropy
  focal_gamma: 2.0
  callbacks: []
  clip_norm: 1.0
  true_edge_weight: 1.0
  fake_edge_weight: 1.0
  validate_epochs: 7720
  patience: null
  average_steps: null
  augment: []
  low_pt: null
  low_pt_weight: 0.0
  init_from: null
tracks:
  builder: walk
  overlap: 8.0
  score_cut: 0.5
  min_hits: 3
  min_pt: null
  field: null
  particle_min_hits: 3
  particle_min_pt: null
  particle_max_eta: null
  scored: all
  fake: unmatched
runtime:
  device: auto
  engine: auto
  activations: auto
  memory_budget: null
  precision: float32
  threads: null
  profile: false
distributed:
  mode: auto
  replicas: null
  tpu: null
  zone: null
  stall_timeout: 600.0
output:
  dir: null
  checkpoint_steps: 200
  checkpoint_seconds: 300.0
  keep_checkpoints: 2
  trackers: []
