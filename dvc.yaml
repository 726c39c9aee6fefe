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

  fetch:
    foreach: ${experiments}
    do:
      cmd: disco stage fetch ${key}
      deps:
        - .disco/fingerprints/${key}/prepare.json
      outs:
        - data/${profile}/${key}.sources.json

  prepare:
    foreach: ${experiments}
    do:
      cmd: disco stage prepare ${key}
      deps:
        - .disco/fingerprints/${key}/prepare.json
        - data/${profile}/${key}.sources.json
      outs:
        - data/${profile}/${key}

  search:
    foreach: ${experiments}
    do:
      cmd: disco stage search ${key}
      deps:
        - .disco/fingerprints/${key}/search.json
        - data/${profile}/${key}/dataset.json
        - data/${profile}/${key}/train.h5
        - data/${profile}/${key}/validation.h5
      outs:
        - results/${profile}/${key}/search

  evaluate:
    foreach: ${experiments}
    do:
      cmd: disco stage evaluate ${key}
      deps:
        - .disco/fingerprints/${key}/evaluate.json
        - data/${profile}/${key}
        - results/${profile}/${key}/search
      outs:
        - results/${profile}/${key}/examples

  # Each experiment has tables of its own, so each spells this stage out.
  tables_hand:
    cmd: disco stage tables hand
    deps:
      - .disco/fingerprints/hand/tables.json
      - results/${profile}/hand/search
      - results/${profile}/hand/examples
    outs:
      - results/${profile}/tables/hand.csv
      - results/${profile}/tables/hand.md
      - results/${profile}/tables/hand.tex
      - results/${profile}/tables/hand_reference.csv
      - results/${profile}/tables/hand_reference.md
      - results/${profile}/tables/hand_reference.tex
      - results/${profile}/figures/hand
      - results/${profile}/hand/summary/files.json
    metrics:
      - results/${profile}/hand/summary/hand.json
      - results/${profile}/hand/summary/hand_reference.json
    plots:
      - results/${profile}/hand/summary/hand.csv:
          template: bar_horizontal
          x: prob_loss
          y: row
          title: Hand pose, test ProbLoss in mm
      - results/${profile}/hand/summary/hand_reference.csv:
          template: bar_horizontal
          x: mejee
          y: row
          title: Hand pose beside published methods, MeJEE in mm

  track:
    foreach: ${experiments}
    do:
      cmd: disco stage track ${key}
      deps:
        - .disco/fingerprints/${key}/track.json
        - results/${profile}/${key}/search
        - results/${profile}/${key}/summary/files.json
