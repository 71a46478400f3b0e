"""Turn a plan into a bundle that a rig can run, and read one back."""

from topojax_hardware.export.bundle import export_bundle
from topojax_hardware.export.manifest import Manifest, verify_bundle
from topojax_hardware.export.trials import Trial, read_schedule

__all__ = ["Manifest", "Trial", "export_bundle", "read_schedule", "verify_bundle"]
