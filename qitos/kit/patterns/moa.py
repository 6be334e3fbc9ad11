"""The earlier import path of `qitos.recipes.moa.build_moa_system`. Nothing in qitos uses it."""

from importlib import import_module

# By name, because the recipes are built on the kit and it must not depend on them.
build_moa_system = import_module("qitos.recipes.moa").build_moa_system
