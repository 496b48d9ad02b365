"""Through Superset's own API: connects, makes a dataset of `runs`, and prints a time chart's data. Usage: superset_chart.py PORT"""

import json
import sys

from flask_migrate import upgrade
from superset.app import create_app

app = create_app()
with app.app_context():
    from superset import security_manager

    upgrade()
    app.appbuilder.add_permissions(update_perms=True)
    security_manager.sync_role_definitions()
    security_manager.add_user("admin", "A", "A", "admin@example.com", security_manager.find_role("Admin"), "admin")

client, headers = app.test_client(), {}


def call(path, body=None):
    response = client.open(f"/api/v1/{path}", method="POST" if body else "GET", json=body, headers=headers)
    assert response.status_code < 300, (path, response.text)
    return response.json


headers["Authorization"] = "Bearer " + call("security/login", {"username": "admin", "password": "admin", "provider": "db"})["access_token"]
connection = {"database_name": "runlog", "sqlalchemy_uri": f"postgresql://acme:acme-secret@127.0.0.1:{sys.argv[1]}/runlog"}
call("database/test_connection/", connection)
database = call("database/", connection)["id"]
assert "audit_logs" in call(f"database/{database}/schemas/")["result"]
assert "runs" in [table["value"] for table in call(f"database/{database}/tables/?q=(schema_name:audit_logs)")["result"]]
for name in ["runs", "observability_events"]:
    assert len(call(f"database/{database}/table_metadata/?name={name}&schema=audit_logs")["columns"]) > 20
dataset = call("dataset/", {"database": database, "schema": "audit_logs", "table_name": "runs"})["id"]
assert {column["column_name"]: column["is_dttm"] for column in call(f"dataset/{dataset}")["result"]["columns"]}["started_at"]

by_day = {"label": "started_at", "sqlExpression": "started_at", "expressionType": "SQL", "columnType": "BASE_AXIS", "timeGrain": "P1D"}
query = {
    "columns": [by_day, "status"],
    "metrics": ["count"],
    "series_columns": ["status"],
    "series_limit": 5,
    "filters": [{"col": "started_at", "op": "TEMPORAL_RANGE", "val": "2025-01-01 : 2026-02-01"}, {"col": "status", "op": "IS NOT NULL"}],
}
print(json.dumps(call("chart/data", {"datasource": {"id": dataset, "type": "table"}, "queries": [query]})["result"][0]["data"]))
