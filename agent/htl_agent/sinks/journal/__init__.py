"""The journal: one bounded SQLite file that is the trainer's history and Kafka's outbox."""

from htl_agent.sinks.journal.database import journal_path
from htl_agent.sinks.journal.entries import Appendable
from htl_agent.sinks.journal.reader import HostBlock, Label, read_host_rows, read_labels
from htl_agent.sinks.journal.settings import JournalSettings
from htl_agent.sinks.journal.writer import Journal, JournalHealth

__all__ = [
    "Appendable",
    "HostBlock",
    "Journal",
    "JournalHealth",
    "JournalSettings",
    "Label",
    "journal_path",
    "read_host_rows",
    "read_labels",
]
