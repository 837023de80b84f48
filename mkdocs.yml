site_name: jhist
site_dir: build/site
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc:
      # Keeps α in anchors, as code hosts do.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
plugins:
  - search
  - mkdocs-jupyter:
      include: ["*.ipynb"]
      ignore_h1_titles: true
      cache: false
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/hooks.py:Reference]
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Guide:
      - histograms.md
      - choosing.md
      - plots.md
      - saving.md
      - devices.md
      - processes.md
      - from-r.md
  - Notebooks:
      - A messy table: notebooks/0_messy_table.ipynb
      - The iris study: notebooks/1_iris.ipynb
      - Choosing k and α: notebooks/2_tclust_slides.ipynb
      - Flights: notebooks/3_flights.ipynb
      - A large population: notebooks/4_large_population.ipynb
      - Kernels: notebooks/5_kernels.ipynb
  - Reference:
      - api.md
      - reference/histograms.md
      - reference/trimmed.md
      - reference/grids.md
      - reference/trees.md
      - reference/distances.md
      - reference/plots.md
      - reference/kernels.md
      - reference/running.md
  - Background:
      - groups.md
      - performance.md
      - methods.md
      - code-map.md
      - CHANGELOG.md
