# The manual as a site; `./run docs` builds it.
site_name: optx
docs_dir: ../docs
site_dir: ../build/docs/site
use_directory_urls: false
strict: true
theme: {name: readthedocs, highlightjs: false, prev_next_buttons_location: none}
hooks: [site_hooks.py]
validation: {anchors: warn, omitted_files: warn}
extra_css: [site.css]
nav:
  - Start: [index.md, tutorial.md, jobs.md, building.md, from-optax.md, from-pytorch-or-tensorflow.md]
  - Optimizing: [trees.md, optimizers.md, composition.md, schedules.md, losses.md, minimize.md, privacy.md, custom.md]
  - Large models: [gpu.md, sparse.md, half-precision.md, memory.md, changing-models.md, mpi.md, adaptors.md]
  - Files: [checkpoints.md, warm-start.md, config.md]
  - Look up:
      - reference.md
      - Signatures and options: api/namespaceoptx.html
      - performance.md
      - measurements.md
      - architecture.md
