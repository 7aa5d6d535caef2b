site_name: murphy-rl
site_description: Teach code models to fix their own mistakes with reinforcement learning
use_directory_urls: false  # so that site/ also opens without a server
strict: true
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from a CDN
  navigation_depth: 2
extra_css: [site.css]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start here: index.md
  - tutorial.md
  - How to:
      - own-tasks.md
      - importing.md
      - own-ideas.md
      - environments.md
      - tools.md
      - from-trl.md
      - methods.md
      - hardware.md
      - not-learning.md
      - export.md
      - solve.md
  - Training:
      - training.md
      - sampling.md
      - options.md
      - algorithm.md
      - pieces.md
      - run-folder.md
      - viewer.md
  - Tasks and scoring:
      - tasks.md
      - scoring.md
      - server.md
      - sandbox.md
  - Evaluation:
      - evaluation.md
      - experiments.md
      - comparing.md
  - Code:
      - api.md
      - architecture.md
  - Measurements:
      - mbpp.md
      - learning.md
      - benchmarks.md
