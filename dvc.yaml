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
        - results/${profile}/${key}/models

  # DVC tracks the table that has the experiment's name. Any others are recorded in files.json.
  # A stage with an output that persists always runs when it is due, and is never just restored.
  tables:
    foreach: ${experiments}
    do:
      cmd: disco stage tables ${key}
      deps:
        - .disco/fingerprints/${key}/tables.json
        - results/${profile}/${key}/search
        - results/${profile}/${key}/examples
      outs:
        - results/${profile}/tables/${key}.csv
        - results/${profile}/tables/${key}.md
        - results/${profile}/tables/${key}.tex
        - results/${profile}/figures/${key}
        - results/${profile}/${key}/summary/files.json: {persist: true}
      metrics:
        - results/${profile}/${key}/summary/${key}.json
      plots:
        - results/${profile}/${key}/summary/${key}.csv:
            template: bar_horizontal
            x: first metric
            y: row
            title: The first column of the table ${key}

  # Former names of `tables@…`, for scripts that use them. They do no work, and may be deleted.
  tables_toy: {cmd: exit 0, deps: ["results/${profile}/tables/toy.csv"]}
  tables_hand: {cmd: exit 0, deps: ["results/${profile}/tables/hand.csv"]}
  tables_words: {cmd: exit 0, deps: ["results/${profile}/tables/words.csv"]}
  tables_ocr: {cmd: exit 0, deps: ["results/${profile}/tables/ocr.csv"]}
  tables_tags: {cmd: exit 0, deps: ["results/${profile}/tables/tags.csv"]}
  tables_segmentation: {cmd: exit 0, deps: ["results/${profile}/tables/segmentation.csv"]}
  tables_tabular: {cmd: exit 0, deps: ["results/${profile}/tables/tabular.csv"]}

  track:
    foreach: ${experiments}
    do:
      cmd: disco stage track ${key}
      deps:
        - .disco/fingerprints/${key}/track.json
        - results/${profile}/${key}/search
        - results/${profile}/${key}/examples
        - results/${profile}/${key}/models
        - results/${profile}/${key}/summary/files.json
      outs:
        - results/${profile}/runs/${key}.json: {persist: true, cache: false}

  report:
    cmd: disco stage report
    params:
      - params.yaml:
    deps:
      - .disco/fingerprints/report.json
      - results/${profile}/runs
    outs:
      - results/${profile}/report.html: {persist: true, cache: false}

metrics:
  - results/${profile}/hand/summary/hand_cgan.json
  - results/${profile}/hand/summary/hand_reference.json
