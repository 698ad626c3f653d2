format: jb-book
root: book/index
parts:
  - caption: Start
    chapters:
      - file: book/your_model
        title: Out of memory? Start here
      - file: book/advice
      - file: book/install
      - file: book/playground
      - file: book/explorer
  - caption: The core course
    chapters:
      - glob: notebooks/0[1-5]_*
  - caption: Labs
    chapters:
      - glob: notebooks/0[67]_*
  - caption: Going further
    chapters:
      - glob: notebooks/0[89]_*
      - glob: notebooks/1[0-3]_*
  - caption: Large models
    chapters:
      - glob: notebooks/1[4-9]_*
  - caption: Practise and teach
    chapters:
      - file: book/exercises
        sections:
          - glob: notebooks/exercises/*
      - file: book/instructors
      - file: book/slides
      - file: book/grading
  - caption: Reference
    chapters:
      - file: book/engine
      - file: book/viewer
      - file: book/planning
      - file: book/toolbox
      - file: book/resuming
      - file: book/large
      - file: book/pytorch
      - file: book/speed
      - file: book/gpu
      - file: book/limits
      - file: book/api
        sections:
          - glob: book/api/*
      - file: book/glossary
