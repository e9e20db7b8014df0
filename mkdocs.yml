# `make docs` builds the manual into build/site, with Zensical. It loads nothing from other hosts.
site_name: clickgate
site_dir: build/site
use_directory_urls: false  # so that the pages also open straight from the disk
exclude_docs: |
  *.py
  __pycache__/

theme:
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Get data in:
      - guides/your-logs.md
      - guides/quarantine.md
      - guides/deliveries.md
      - guides/clicks.md
      - guides/kafka.md
      - guides/removing.md
      - guides/erasing.md
  - Make models:
      - guides/features.md
      - guides/histories.md
      - guides/objectives.md
      - guides/improving.md
      - guides/retraining.md
      - guides/following.md
      - guides/online-learning.md
      - guides/verdicts.md
  - Serve them:
      - guides/promoting.md
      - guides/serving.md
      - guides/canary.md
      - guides/exploring.md
      - guides/packaging.md
      - guides/export.md
      - guides/native.md
  - Operate:
      - guides/airflow.md
      - guides/monitoring.md
      - guides/runbook.md
      - guides/scripting.md
      - guides/upkeep.md
  - Grow:
      - guides/deploying.md
      - guides/your-airflow.md
      - guides/clusters.md
  - Explanations:
      - explanation/architecture.md
      - explanation/features.md
      - explanation/training.md
      - explanation/objectives.md
      - explanation/gate.md
      - explanation/scoring.md
      - explanation/serving.md
      - explanation/monitoring.md
  - Measurements:
      - measurements/speed.md
      - measurements/quality.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/service.md
      - reference/dags.md
      - reference/python.md
      - reference/results.md
      - reference/log-formats.md
      - reference/glossary.md
