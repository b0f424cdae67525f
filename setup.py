"""Lists the packages. pyproject.toml has all else, but cannot both find packages and add one from another folder."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["tnt", "tnt.*"]), "tnt.presets"], package_dir={"tnt.presets": "conf"})
