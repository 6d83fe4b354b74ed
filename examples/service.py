"""A ranking service of several worker processes, which stay fair together and across a restart.

The workers spend 2% of the utility on spreading exposure over artists. Each has a port of its own:

    POST /rank    {"items": [...], "scores": [...]}    the best tracks, by id
    POST /floor   {"share": 0.1}                       promise this much exposure to local tracks
    GET  /prices                                       what is added to each group's scores
    GET  /audit                                        the totals of all workers

Now and then a worker saves its ranker to a shared folder and merges the others' files. The
catalogue and the traffic are synthetic.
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
TRACKS = np.arange(5000)
CATALOGUE = {"artist": TRACKS % 50, "origin": np.where(TRACKS % 7, "foreign", "local")}
IN_EVERY_LIST = [fl.AtMost(2, on="artist"), fl.UtilityFloor(0.9)]


class Worker(HTTPServer):
    """One process's ranker. A real service also calls `fl.warmup()` before it listens."""

    timeout = 0.05

    def __init__(self, file: Path) -> None:
        super().__init__((HOST, 0), Handler)
        self.file, self.served = file, 0
        if file.exists():
            self.ranker = fl.OnlineRanker.load(file)
        else:
            objective = fl.Gini(on="artist")
            self.ranker = fl.OnlineRanker(objective, max_loss=0.02, subject_to=IN_EVERY_LIST, k=5)

    def rank(self, items: list[int], scores: list[float]) -> dict:
        ranking = self.ranker.rank(scores, CATALOGUE, items=items)
        self.served += 1
        if self.served % EXCHANGE_EVERY == 0:
            self.exchange()
        return {"ranking": ranking.tolist()}

    def floor(self, share: float) -> dict:
        promise = fl.ExposureShare({"local": (share, None)}, on="origin")
        self.ranker.update(subject_to=[*IN_EVERY_LIST, promise])
        return {"share": share}

    def prices(self) -> dict:
        table = self.ranker.audit().by_group
        return dict(zip(table["group"], table["price"], strict=True))

    def audit(self) -> dict:
        self.exchange()
        audit = self.ranker.audit()
        return {name: getattr(audit, name) for name in ("requests", "gini", "loss", "violation")}

    def exchange(self) -> None:
        self.ranker.merge(*map(fl.OnlineRanker.load, self.file.parent.glob("*.json")))
        self.ranker.save(self.file)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.route({"/rank": self.server.rank, "/floor": self.server.floor})

    def do_GET(self) -> None:
        self.route({"/prices": self.server.prices, "/audit": self.server.audit})

    def route(self, endpoints: dict) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path not in endpoints:
            self.reply(404, {"error": "no such endpoint"})
            return
        try:
            self.reply(200, endpoints[self.path](**json.loads(body or "{}")))
        except (fl.FairlpError, json.JSONDecodeError, TypeError) as error:  # nothing has changed
            self.reply(400, {"error": str(error)})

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


def traffic(rng: np.random.Generator, favourite: int) -> dict:
    """A request that prefers the artists near a `favourite`, and foreign tracks."""
    items = rng.choice(TRACKS, 40, replace=False)
    scores = rng.lognormal(0, 0.3, 40) / np.sqrt(5 + abs(CATALOGUE["artist"][items] - favourite))
    scores[CATALOGUE["origin"][items] == "local"] *= 0.8
    return {"items": items.tolist(), "scores": scores.tolist()}


def main(folder: Path) -> None:
    rng, favourites = np.random.default_rng(0), {"east": 0, "west": 10}
    clients = {name: Client(folder / f"{name}.json") for name in favourites}
    updates = {200: "east", 300: "west"}  # The workers hear of a promise at different turns.
    greedy = fl.OnlineRanker(fl.Gini(), max_loss=0, k=5)  # With no budget, it sorts by score.
    for turn in range(800):
        if turn in updates:
            clients[updates[turn]].call("/floor", {"share": 0.1})
        if turn == 425:
            clients["east"].stop()
            clients["east"] = Client(folder / "east.json")
        for name, client in clients.items():
            request = traffic(rng, favourites[name])
            assert set(client.call("/rank", request)["ranking"]) < set(request["items"])
            greedy.rank(request["scores"], CATALOGUE["artist"], items=request["items"])

    print(clients["east"].call("/floor", {"share": 1.5}))  # It is refused, and the old floor stays.
    prices = clients["east"].call("/prices")
    assert prices["49"] > prices["5"]  # An unpopular artist is lifted over a popular one.
    assert prices["local"] > 0
    clients["west"].call("/audit")  # This saves its last requests.
    east, west = (client.call("/audit") for client in clients.values())
    for client in clients.values():
        client.stop()
    print(f"sorting by score has Gini {greedy.audit().gini:.2f}, and the service has {east}")
    assert east["requests"] == west["requests"] == 1600
    assert np.isclose(east["gini"], west["gini"])
    assert east["gini"] < greedy.audit().gini - 0.1
    assert east["violation"] < 0.05  # This covers the floor, the rules and the budget.


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
