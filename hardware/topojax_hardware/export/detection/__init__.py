"""Perceptography at the rig: a day's bundle for the detection task, and its log."""

from topojax_hardware.export.detection.day import check_detection, detection_plan, export_detection
from topojax_hardware.export.detection.log import Answer, read_detection_log, write_detection_log
from topojax_hardware.export.trials import DetectionTrial, read_detection_schedule

__all__ = [
    "Answer",
    "DetectionTrial",
    "check_detection",
    "detection_plan",
    "export_detection",
    "read_detection_log",
    "read_detection_schedule",
    "write_detection_log",
]
