"""Turns a checkpoint into a verified, deployable model repository."""

from tabcap_export.exporter import export

__all__ = ["export"]
