"""A ranking service of several worker processes, which stay fair together and across a restart.

Each worker answers ``POST /rank`` and ``GET /audit`` on a port of its own. Now and then it saves
its ranker to a shared folder and merges the others' files. The traffic is synthetic, and differs by
worker so that each could be fair alone while the total is not.
"""

import json
import multiprocessing
import tempfile
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np

import fairlp as fl

HOST = "127.0.0.1"
EXCHANGE_EVERY = 50  # requests


class Worker(HTTPServer):
    """One process's ranker. A real service also calls `fl.warmup()` before it listens."""

    timeout = 0.05

    def __init__(self, file: Path) -> None:
        super().__init__((HOST, 0), Handler)
        self.file, self.served = file, 0
        if file.exists():
            self.ranker = fl.OnlineRanker.load(file)
        else:
            self.ranker = fl.OnlineRanker([fl.DemographicParity(), fl.AtMost(4)], k=5)

    def rank(self, request: dict) -> dict:
        ranking = self.ranker.rank(request.get("scores"), request.get("groups"), request.get("k"))
        self.served += 1
        if self.served % EXCHANGE_EVERY == 0:
            self.exchange()
        return {"ranking": ranking.tolist()}

    def audit(self) -> dict:
        self.exchange()
        audit = self.ranker.audit()
        return {"requests": audit.requests, "ratio": audit.ratio, "violation": audit.violation}

    def exchange(self) -> None:
        self.ranker.merge(*map(fl.OnlineRanker.load, self.file.parent.glob("*.json")))
        self.ranker.save(self.file)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            self.reply(200, self.server.rank(json.loads(body)))
        except (fl.FairlpError, json.JSONDecodeError) as error:  # the ranker is unchanged
            self.reply(400, {"error": str(error)})

    def do_GET(self) -> None:
        self.reply(200, self.server.audit())

    def reply(self, status: int, answer: dict) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments: object) -> None:
        pass


def work(file: Path, pipe) -> None:
    """Send the port down `pipe`, and serve until its other end closes."""
    with Worker(file) as worker:
        pipe.send(worker.server_port)
        while not pipe.poll():
            worker.handle_request()
        worker.ranker.save(file)


class Client:
    """Starts a worker, and calls it."""

    def __init__(self, file: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=work, args=(file, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.port = self.pipe.recv()

    def call(self, path: str, request: dict | None = None) -> dict:
        connection = HTTPConnection(HOST, self.port, timeout=300)
        connection.request("POST" if request else "GET", path, request and json.dumps(request))
        with connection.getresponse() as response:
            return json.load(response)

    def stop(self) -> None:
        self.pipe.close()
        self.process.join()


def traffic(rng: np.random.Generator, candidates: int, new: float) -> dict:
    groups = np.where(rng.random(candidates) < new, "new", "known")
    scores = rng.random(candidates) * np.where(groups == "new", 0.7, 1.0)
    return {"scores": scores.tolist(), "groups": groups.tolist()}


def main(folder: Path) -> None:
    rng, kinds = np.random.default_rng(0), {"east": (20, 0.3), "west": (40, 0.7)}
    clients = {name: Client(folder / f"{name}.json") for name in kinds}
    for turn in range(800):
        if turn == 425:
            clients["east"].stop()
            clients["east"] = Client(folder / "east.json")
        for name, client in clients.items():
            client.call("/rank", traffic(rng, *kinds[name]))
    print(clients["east"].call("/rank", {"scores": [0.9], "groups": [None]}))
    for name, client in clients.items():
        audit = client.call("/audit")
        print(name, audit)
        client.stop()
    assert audit["requests"] == 1600
    assert audit["violation"] < 0.05


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
