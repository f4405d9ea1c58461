"""Pages to look at: one HTML file each, which works offline."""

from pointel.reporting.matches import Pictured, write_matches
from pointel.reporting.run_report import write_report

__all__ = ["Pictured", "write_matches", "write_report"]
