# docs/parameters.md explains every key.
profile: quick

experiments:
  hand: disco_pipelines.experiments.hand:EXPERIMENT

# Changing these retrains nothing.
resources:
  cpus_per_worker: 1
  gpus_per_worker: 0
  refit_workers: 2
  checkpoint_seconds: 60

# The paper's settings. A profile below may override any of them.
hand:
  data:
    source: nyu
    frames: {train: null, validation: 10000, test: null}
    block: 1
    seed: 0
    size: 128
    centre: labelled_palm
    cube_mm: 300
    second_subject_cube_mm: null
    published: true
  network:
    hidden_size: 1024
    noise_size: 200
    pooling: 3
    initial_std: 0.01
  training:
    epochs: 400
    batch_size: 256
    optimiser: sgd
    learning_rate: 0.01
    momentum: 0.9
    schedule: constant
  samples: {train: 2, validation: 20, test: 100}
  grid:
    gamma: [0, 0.25, 0.5]
    beta: [1]
    C: [0.0001, 0.001, 0.01]
    seed: [0, 1, 2]
    sigma: [1, 5, 10]

profiles:
  smoke:
    hand:
      data:
        source: kinematic
        frames: {train: 150, validation: 30, test: 30}
        size: 32
        published: false
      network: {hidden_size: 32, noise_size: 8, pooling: 2, initial_std: null}
      training: {epochs: 2, batch_size: 16}
      samples: {validation: 5, test: 10}
      grid: {C: [0.0001, 0.01], seed: [0, 1]}

  quick:
    hand:
      data:
        source: kinematic
        frames: {train: 5000, validation: 500, test: 1000}
        size: 48
        published: false
      network: {hidden_size: 256, noise_size: 32, pooling: 2, initial_std: null}
      training: {epochs: 4, batch_size: 32, optimiser: adam, learning_rate: 0.003, schedule: cosine}
      samples: {train: 6}

  real:
    hand:
      data:
        source: nyu_poses
        frames: {validation: 800, test: 1200}
        block: 200
        size: 64
      network: {hidden_size: 256, pooling: 2, initial_std: null}
      training: {epochs: 8, batch_size: 32}

  paper:
    resources: {gpus_per_worker: 0.5}
