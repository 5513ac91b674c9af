site_name: Stridewise
site_description: A runnable course on how PyTorch tensors use memory
site_url: !ENV [SITE_URL, ""]  # so that a notebook can install the package from the site
docs_dir: lessons
use_directory_urls: false
hooks: [mkdocs_hook.py]

# The hook puts the lessons after the first entry.
nav:
  - Home: index.md
  - Reference:
      - Explain my out-of-memory message: reference/oom_message.md
      - Test yourself: reference/test_yourself.md
      - Stride explorer: reference/explorer.md
      - Does it copy?: reference/does_it_copy.md
      - Find a bug by its symptom: reference/by_symptom.md
      - The five questions: reference/five_questions.md
      - Fixes that do not work: reference/not_fixes.md
      - Beyond this course: reference/beyond.md
      - Summary: reference/summary.md
      - Glossary: reference/glossary.md
      - The stridewise library: reference/library.md

theme:
  name: material
  font: false
  icon:
    logo: material/memory
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: custom
      toggle: {icon: material/weather-night, name: Switch to the dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: custom
      toggle: {icon: material/weather-sunny, name: Switch to the light theme}

extra_css: [assets/course.css, assets/figures.css, assets/explorer/explorer.css, assets/oom/oom.css, assets/search/anchors.css]
# Plain scripts, in order: a browser loads no modules from file://.
extra_javascript:
  - assets/predictions.js
  - assets/downloads.js
  - assets/progress.js
  - assets/explorer/operations.js
  - assets/explorer/python.js
  - assets/explorer/signatures.js
  - assets/explorer/chain.js
  - assets/explorer/address.js
  - assets/explorer/cells.js
  - assets/explorer/page.js
  - assets/oom/cause.js
  - assets/oom/page.js
  - assets/accessibility.js

extra:
  # iframe-worker 1.0.4, for search from file://. Left out, it would be fetched from a CDN.
  # The others find pasted messages. They are here because they must run before the theme's script.
  polyfills:
    - assets/iframe-worker/shim.js
    - search/entries.js  # the hook writes it
    - assets/oom/message.js
    - assets/search/match.js
    - assets/search/results.js

plugins:
  - offline
  - search:
      # With the dot and the brackets, `data_ptr` is found in `x.data_ptr()`.
      separator: '[\s\-,:;!=\[\]()"/.]+'
      # At the default of 1000, one common word in a title outranks a whole error message.
      fields: {title: {boost: 2}}

markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
