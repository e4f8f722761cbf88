"""`runner sync` against a stand-in for a Databricks workspace on loopback. Its argument is the token's user, if any."""

import http.server
import json
import os
import sys
import threading
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from runner.cli.main import run_command

USER = sys.argv[1]
experiments, run = [], {}


def answer(call, body):
    if call.endswith("scim/v2/Me"):
        return (200, {"userName": USER}) if USER else (403, {"error_code": "PERMISSION_DENIED", "message": "No."})
    if call == "experiments/create":
        # The workspace takes only an absolute path, in a folder that exists.
        if body["name"].rpartition("/")[0] not in ("/Shared", f"/Users/{USER}"):
            return 400, {"error_code": "INVALID_PARAMETER_VALUE", "message": "Got an invalid experiment name."}
        experiments.append(body["name"])
        return 200, {"experiment_id": "7"}
    if call == "runs/create":
        run.update(run_id="1", experiment_id="7", status="RUNNING", artifact_uri=Path("dbfs").absolute().as_uri())
    if call == "runs/update":
        run["status"] = body["status"]
    if call.startswith("runs/"):
        return 200, {"run": {"info": run}, "run_info": run}
    return 404, {"error_code": "RESOURCE_DOES_NOT_EXIST", "message": call}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        address, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(sent) if sent else dict(parse_qsl(address.query))
        status, reply = answer(address.path.removeprefix("/api/2.0/mlflow/"), body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET


with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name in [it for it in os.environ if it.startswith("DATABRICKS_")]:
        del os.environ[name]
    # With a token, and told to use it, the SDK asks no cloud for credentials.
    os.environ.update(DATABRICKS_HOST=f"http://127.0.0.1:{server.server_port}", MLFLOW_TRACKING_URI="databricks")
    os.environ.update(DATABRICKS_TOKEN="a-made-up-token", DATABRICKS_AUTH_TYPE="pat")
    assert run_command(["sync"]) == 0
print(*experiments, run["status"], file=sys.stderr)
