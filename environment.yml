# The course, on the CPU. From this folder:
#     conda env create -f environment.yml
#     conda activate minigrad
#     minigrad lab
name: minigrad
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.15
  - numpy>=2.0
  - matplotlib-base>=3.9
  - charset-normalizer>=3.4
  - jupyterlab>=4.2
  - ml_dtypes>=0.5.4
  - nbclient>=0.10
  - nbformat>=5.10
  - nbval>=0.11
  - pathvalidate>=3.2
  - pytest>=8
  - pyyaml>=6
  - safetensors>=0.8
  - scikit-learn>=1.5
  - tqdm>=4.66
  - pip
  - pip:
      - -e .[course]
