site_name: labeltool
site_description: Label 3D hand keypoints in multi-view depth recordings
strict: true
use_directory_urls: false  # So that site/index.html opens from the disk.

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from the internet.

nav:
  - index.md
  - Using it:
      - tutorial.md
      - importing.md
      - rig.md
      - color.md
      - color-cameras.md
      - editor.md
      - retraining.md
      - auditing.md
      - scale.md
      - clusters.md
      - teams.md
  - Reference:
      - commands.md
      - api.md
      - formats.md
      - conventions.md
      - project-format.md
  - How it works:
      - method.md
      - recipes.md
      - measurements.md
      - benchmarks.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - scripts/list_api.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            docstring_style: numpy
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            filters: ["!^_"]
