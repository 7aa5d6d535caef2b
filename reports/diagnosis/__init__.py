"""Says why a run is not learning, from its stored trees and metrics alone."""

from .diagnoser import Diagnoser, diagnose
from .findings import Diagnosis, Evidence, Finding
from .marks import marks_of

__all__ = ["Diagnoser", "Diagnosis", "Evidence", "Finding", "diagnose", "marks_of"]
