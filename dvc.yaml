stages:
  # DVC sees neither installed code nor DISCO_DATA. This stage hashes them, with the settings,
  # into one small file for each later stage.
  fingerprint:
    cmd: disco stage fingerprint
    always_changed: true
    params:
      - params.yaml:
    outs:
      - .disco/fingerprints

  # Fetches, preprocesses or generates an experiment's data.
  data:
    foreach: ${experiments}
    do:
      cmd: disco stage data ${key}
      deps:
        - .disco/fingerprints/data-${key}
      outs:
        - data/${profile}/${key}

  # Trains and scores all experiments, and writes their tables and the report. The trial store
  # knows what is done. The results persist, so that one experiment's run leaves the others' alone.
  run:
    cmd: disco stage run
    deps:
      - .disco/fingerprints/run
      - data/${profile}
    outs:
      - results/${profile}:
          persist: true

metrics:
  - results/${profile}/dvc-metrics

plots:
  - results/${profile}/dvc-plots:
      template: bar_horizontal
      x: first metric
      y: row
      title: The first column of the table
