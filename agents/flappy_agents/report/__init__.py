"""One self-contained HTML page that compares runs."""

from flappy_agents.report.page import write_report

__all__ = ["write_report"]
