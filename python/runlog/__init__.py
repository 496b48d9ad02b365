"""Record data jobs in your own object storage, and query their history with SQL.

import runlog

log = runlog.open("s3://team-bucket/runlog")
with log.run("sync/orders") as run:
    run.metric("rows", 1200)

log.sql("SELECT * FROM runs WHERE status = $1", ["failed"]).rows()
"""

from ._check import Checked, Problem
from ._errors import BadInput, BadQuery, BadSettings, Corrupt, Error, NotFound, OutcomeUnknown, Paused, TooLarge, Unavailable, Unsupported
from ._handler import Handler
from ._log import Appended, Log, open
from ._result import Result, Row
from ._run import Run, current_run

__all__ = [
    "Appended",
    "BadInput",
    "BadQuery",
    "BadSettings",
    "Checked",
    "Corrupt",
    "Error",
    "Handler",
    "Log",
    "NotFound",
    "OutcomeUnknown",
    "Paused",
    "Problem",
    "Result",
    "Row",
    "Run",
    "TooLarge",
    "Unavailable",
    "Unsupported",
    "current_run",
    "open",
]
