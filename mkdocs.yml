site_name: fairlp
site_description: Exact, fast fair exposure in rankings
use_directory_urls: false  # so that the site opens from disk
exclude_docs: "*.py*"
hooks: [docs/pages.py]

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Members that only the package's other parts use.
            filters:
              - "!^_"
              - "!^(about|add|among|as_viewer|bounds|broken|by_label|cap|check_labels|compares|counts)$"
              - "!^(from_state|gains|goal_of|goals|is_.*|measures|merits|name|named|open|plain_ratio)$"
              - "!^(overridable|pooled_violation|require_.*|.*shortfalls|state|take|units|values)$"
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Overview: index.md
  - quickstart.md
  - choosing.md
  - Tutorials:
      - tutorials/trade-off.md
      - tutorials/tables.md
      - tutorials/providers.md
      - tutorials/quotas.md
      - tutorials/rules.md
      - tutorials/audits.md
      - tutorials/serving.md
      - tutorials/multi-session.md
      - tutorials/primal-and-dual.md
      - tutorials/ears.md
  - Mathematics:
      - mathematics/exact.md
      - mathematics/rankers.md
      - mathematics/dual.md
      - mathematics/pooled.md
      - mathematics/providers.md
      - mathematics/across-requests.md
      - mathematics/ears.md
  - Experiments:
      - experiments/marketplace.md
      - experiments/carousel.md
  - Deployment:
      - serving.md
      - prices.md
      - formats.md
      - scale.md
  - Reference:
      - api.md
      - limits.md
      - benchmarks.md
