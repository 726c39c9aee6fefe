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

  # Each experiment has tables of its own, so each spells this stage out.
  tables_toy:
    cmd: disco stage tables toy
    deps:
      - .disco/fingerprints/toy/tables.json
      - results/${profile}/toy/search
      - results/${profile}/toy/examples
    outs:
      - results/${profile}/tables/toy.csv
      - results/${profile}/tables/toy.md
      - results/${profile}/tables/toy.tex
      - results/${profile}/figures/toy
      - results/${profile}/toy/summary/files.json
    metrics:
      - results/${profile}/toy/summary/toy.json
    plots:
      - results/${profile}/toy/summary/toy.csv:
          template: bar_horizontal
          x: delta_a
          y: row
          title: Toy mixture, energy score under the task loss A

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
      - results/${profile}/tables/hand_cgan.csv
      - results/${profile}/tables/hand_cgan.md
      - results/${profile}/tables/hand_cgan.tex
      - results/${profile}/tables/hand_reference.csv
      - results/${profile}/tables/hand_reference.md
      - results/${profile}/tables/hand_reference.tex
      - results/${profile}/tables/hand_decisions.csv
      - results/${profile}/tables/hand_decisions.md
      - results/${profile}/tables/hand_decisions.tex
      - results/${profile}/tables/hand_subjects.csv
      - results/${profile}/tables/hand_subjects.md
      - results/${profile}/tables/hand_subjects.tex
      - results/${profile}/tables/hand_calibration.csv
      - results/${profile}/tables/hand_calibration.md
      - results/${profile}/tables/hand_calibration.tex
      - results/${profile}/tables/hand_task.csv
      - results/${profile}/tables/hand_task.md
      - results/${profile}/tables/hand_task.tex
      - results/${profile}/tables/hand_search.csv
      - results/${profile}/tables/hand_search.md
      - results/${profile}/tables/hand_search.tex
      - results/${profile}/figures/hand
      - results/${profile}/hand/summary/files.json
    metrics:
      - results/${profile}/hand/summary/hand.json
      - results/${profile}/hand/summary/hand_cgan.json
      - results/${profile}/hand/summary/hand_reference.json
    plots:
      - results/${profile}/hand/summary/hand.csv:
          template: bar_horizontal
          x: prob_loss
          y: row
          title: Hand pose, test ProbLoss in mm
      - results/${profile}/hand/summary/hand_cgan.csv:
          template: bar_horizontal
          x: prob_loss
          y: row
          title: Conditional GANs, test ProbLoss in mm
      - results/${profile}/hand/summary/hand_reference.csv:
          template: bar_horizontal
          x: mejee
          y: row
          title: Hand pose beside published methods, MeJEE in mm

  tables_words:
    cmd: disco stage tables words
    deps:
      - .disco/fingerprints/words/tables.json
      - results/${profile}/words/search
      - results/${profile}/words/examples
    outs:
      - results/${profile}/tables/words.csv
      - results/${profile}/tables/words.md
      - results/${profile}/tables/words.tex
      - results/${profile}/figures/words
      - results/${profile}/words/summary/files.json
    metrics:
      - results/${profile}/words/summary/words.json
    plots:
      - results/${profile}/words/summary/words.csv:
          template: bar_horizontal
          x: word_accuracy
          y: row
          title: The 50 words, test word accuracy in per cent

  tables_ocr:
    cmd: disco stage tables ocr
    deps:
      - .disco/fingerprints/ocr/tables.json
      - results/${profile}/ocr/search
      - results/${profile}/ocr/examples
    outs:
      - results/${profile}/tables/ocr.csv
      - results/${profile}/tables/ocr.md
      - results/${profile}/tables/ocr.tex
      - results/${profile}/figures/ocr
      - results/${profile}/ocr/summary/files.json
    metrics:
      - results/${profile}/ocr/summary/ocr.json
    plots:
      - results/${profile}/ocr/summary/ocr.csv:
          template: bar_horizontal
          x: char_accuracy
          y: row
          title: OCR letters, test character accuracy in per cent

  tables_tags:
    cmd: disco stage tables tags
    deps:
      - .disco/fingerprints/tags/tables.json
      - results/${profile}/tags/search
      - results/${profile}/tags/examples
    outs:
      - results/${profile}/tables/tags.csv
      - results/${profile}/tables/tags.md
      - results/${profile}/tables/tags.tex
      - results/${profile}/figures/tags
      - results/${profile}/tags/summary/files.json
    metrics:
      - results/${profile}/tags/summary/tags.json
    plots:
      - results/${profile}/tags/summary/tags.csv:
          template: bar_horizontal
          x: tag_error
          y: row
          title: Image tagging, test error per tag in per cent

  tables_segmentation:
    cmd: disco stage tables segmentation
    deps:
      - .disco/fingerprints/segmentation/tables.json
      - results/${profile}/segmentation/search
      - results/${profile}/segmentation/examples
    outs:
      - results/${profile}/tables/segmentation.csv
      - results/${profile}/tables/segmentation.md
      - results/${profile}/tables/segmentation.tex
      - results/${profile}/tables/segmentation_classes.csv
      - results/${profile}/tables/segmentation_classes.md
      - results/${profile}/tables/segmentation_classes.tex
      - results/${profile}/figures/segmentation
      - results/${profile}/segmentation/summary/files.json
    metrics:
      - results/${profile}/segmentation/summary/segmentation.json
    plots:
      - results/${profile}/segmentation/summary/segmentation.csv:
          template: bar_horizontal
          x: mean_iou
          y: row
          title: Segmentation, test mean IoU in per cent

  tables_tabular:
    cmd: disco stage tables tabular
    deps:
      - .disco/fingerprints/tabular/tables.json
      - results/${profile}/tabular/search
      - results/${profile}/tabular/examples
    outs:
      - results/${profile}/tables/tabular.csv
      - results/${profile}/tables/tabular.md
      - results/${profile}/tables/tabular.tex
      - results/${profile}/figures/tabular
      - results/${profile}/tabular/summary/files.json
    metrics:
      - results/${profile}/tabular/summary/tabular.json
    plots:
      - results/${profile}/tabular/summary/tabular.csv:
          template: bar_horizontal
          x: prob_loss
          y: row
          title: A table's targets, test energy score

  tables_pose:
    cmd: disco stage tables pose
    deps:
      - .disco/fingerprints/pose/tables.json
      - results/${profile}/pose/search
      - results/${profile}/pose/examples
    outs:
      - results/${profile}/tables/pose.csv
      - results/${profile}/tables/pose.md
      - results/${profile}/tables/pose.tex
      - results/${profile}/figures/pose
      - results/${profile}/pose/summary/files.json
    metrics:
      - results/${profile}/pose/summary/pose.json
    plots:
      - results/${profile}/pose/summary/pose.csv:
          template: bar_horizontal
          x: prob_loss
          y: row
          title: Keypoints, test ProbLoss in units of the box's side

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
      # DVC never restores a stage whose output persists, so this one always logs.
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
