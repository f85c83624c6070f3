site_name: logitkit
site_description: Logistic regression that is right or says why not
theme:
  name: readthedocs
  highlightjs: false
strict: true
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            filters: ["!^_"]
            docstring_options:
              warn_unknown_params: false
nav:
  - index.md
  - Tasks:
      - install.md
      - fitting.md
      - formulas.md
      - files.md
      - inference.md
      - study.md
      - grouped.md
      - surveys.md
      - missing-data.md
      - trials.md
      - separation.md
      - penalties.md
      - evaluation.md
      - scorecards.md
      - monitoring.md
      - plots.md
      - large-data.md
      - gpu.md
      - production.md
      - migrating.md
  - Learn:
      - lessons.md
      - mathematics.md
  - Reference:
      - api.md
      - commands.md
      - model-file.md
      - limits.md
      - data/README.md
      - benchmarks.md
      - architecture.md
