# Built from the repository's root, so that the lessons need no copy: `make book`.
title: minigrad
author: the minigrad contributors
exclude_patterns: [".*", book/_build, book/_runtime, tests]

execute:
  execute_notebooks: "off" # the pages show the stored outputs, which the tests keep true

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

html:
  favicon: book/_static/logo.svg
  home_page_in_navbar: false

latex:
  use_jupyterbook_latex: false

sphinx:
  recursive_update: true
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon, sphinx.ext.viewcode]
  local_extensions:
    api_pages: _ext
    card_tables: _ext
    downloads: _ext
    exercise_solutions: _ext
    lesson_pages: _ext
    run_in_page: _ext
    search_names: _ext
    tape_explorer: _ext
  config:
    # "folded": each solution is under its exercise, behind a click.
    # "omitted": the site has none, and none of the instructor's answers to the predictions.
    exercise_solutions: folded

    # The notebooks in notebooks/exercises/ that run in their pages. They may need only NumPy.
    exercises_in_page: ["0*", "17_project"]

    # The API reference starts from these modules, and follows their `__all__`.
    api_roots:
      - minigrad
      - minigrad.course
      - minigrad.course.card
      - minigrad.course.data
      - minigrad.course.dates
      - minigrad.course.ranks
      - minigrad.course.recipes
      - minigrad.course.text
      - minigrad.pytorch
      - minigrad.viz
    autodoc_member_order: bysource
    autodoc_preserve_defaults: true
    autodoc_typehints: none
    napoleon_numpy_docstring: false
    napoleon_use_ivar: true
    toc_object_entries_show_parents: hide

    include_patterns:
      [book/*.md, book/api/*.rst, notebooks/*.ipynb, notebooks/exercises/*.ipynb]
    language: en
    myst_heading_anchors: 3
    nb_merge_streams: true
    numfig: false
    project: minigrad
    html_context: { default_mode: auto } # without it, the theme logs an error on a first visit
    html_copy_source: false # the sources hold the answers; _ext/downloads.py offers copies without
    html_css_files: [book.css]
    html_js_files: [book.js]
    html_logo: book/_static/logo.svg
    html_static_path: [book/_static]
    html_show_copyright: false
    html_theme_options:
      logo: { text: minigrad, alt_text: "" }
      footer_content_items: [extra-footer.html]
      extra_footer: minigrad is free to use, teach from and change, under the MIT licence.
      use_download_button: false
      use_fullscreen_button: false
