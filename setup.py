import re
from pathlib import Path

from setuptools import find_packages, setup

ONNX = ["tf2onnx>=1.17", "onnxruntime>=1.20"]
# LiteRT needs backports.strenum, whose 1.3 refuses Python 3.11. uv would lock it all the same.
TFLITE = ["ai-edge-litert>=1.2", "backports.strenum<1.3"]
VIDEO = ["av>=14"]


def read(name):
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


setup(
    name="towers",
    description="The TensorFlow 1 multi-GPU tower trainer, on current TensorFlow",
    long_description=read("README.md"),
    long_description_content_type="text/markdown",
    version=re.search(r'__version__ = "(.+)"', read("towers/_version.py"))[1],
    license="Apache-2.0",
    python_requires=">=3.11,<3.14",
    classifiers=[
        "Environment :: Console",
        "Intended Audience :: Science/Research",
        "Operating System :: POSIX :: Linux",
        "Programming Language :: Python :: 3 :: Only",
        "Programming Language :: Python :: 3.11",
        "Programming Language :: Python :: 3.12",
        "Programming Language :: Python :: 3.13",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
    # flags/ ships as data under another name: `flags` belongs to other projects on PyPI.
    packages=[*find_packages(include=["towers", "towers.*"]), "towers._recipes"],
    package_dir={"towers._recipes": "flags"},
    package_data={
        "towers": ["py.typed", "__init__.pyi"],
        "towers._recipes": ["*.flags"],
        "towers.reports": ["*.html", "*.svg"],
    },
    entry_points={"console_scripts": ["towers = towers.cli.main:main"]},
    install_requires=[
        "tensorflow>=2.22,<2.23",
        "tf-slim==1.1.0",
        # TensorFlow leaves these open, yet a new release of any of them can break its import.
        # Each upper bound is the newest version that was tested.
        "absl-py>=2.1,<2.6",
        "flatbuffers<27",
        "gast<0.8",
        "keras<3.17",
        "ml-dtypes<0.8,!=0.7.0",  # Its import adds half a second to every start.
        "numpy>=2.0,<2.6",
        "protobuf>=6.31.1,<7.38",
        "wrapt>=1.16,<2.6",
        # towers' own libraries.
        "filelock>=4.7",
        "fissix>=24.4.24",
        "h5py>=3.11",
        "hotcoco>=1.3,<2",
        "huggingface-hub>=0.25",
        "jinja2>=3.1",
        "lazy-loader>=0.4",
        "lxml>=5.0",
        "msgspec>=0.19",
        "packaging>=23",
        "pillow>=11.3",
        "pycocotools>=2.0.10",
        "pyyaml>=6.0",
        "rapidfuzz>=3.6",
        "regex>=2024.4.16",
        "requests>=2.32",
        "safetensors>=0.4.5",
        "shapely>=2.0",
        "tabulate>=0.10",
        "tqdm>=4.66",
        # tf.estimator and tf.keras for old programs. SciPy is needed by Keras 2.2.4.
        "scipy>=1.13",
        "tensorflow-estimator==2.15.0",
        "tf-keras>=2.22,<2.23",
        # Modules that have left the standard library, for old programs under `towers run`.
        "setuptools>=69; python_version >= '3.12'",  # distutils
        "standard-imghdr>=3.13; python_version >= '3.13'",
        "zombie-imp>=0.0.4; python_version >= '3.12'",
    ],
    extras_require={
        # cuDNN 9.11 dropped Pascal and Volta GPUs.
        "gpu": ["tensorflow[and-cuda]", "nvidia-cudnn-cu12<9.11"],
        "onnx": ONNX,
        "tflite": TFLITE,
        "video": VIDEO,
        "tensorboard": ["tensorboard"],
        "dev": [
            *ONNX,
            *TFLITE,
            *VIDEO,
            "hypothesis",
            "import-linter~=2.18",
            "mypy~=2.5",
            "pytest",
            "pytest-xdist",
            "ruff~=0.17.8",
        ],
    },
)
