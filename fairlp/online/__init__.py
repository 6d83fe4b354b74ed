"""Rankers that serve one request after another, and keep state between them.

`OnlineRanker` makes constraints hold in the totals over a stream. The best policy in hindsight
sorts each request by score less a price for each group, the Lagrange multiplier of its bound. The
ranker seeks those prices by online dual ascent, in the form of a proportional-integral (PI)
controller with anti-windup.

`settings.py` says which constraints the ranker takes. `online_ranker.py` checks the arguments of
each call, and `server.py` makes it count wholly or not at all. A request takes these steps.

1. Look up each candidate's group, and open an account for any new one (`accounts.py`).
2. Measure the scale of the scores, and clip absurd ones (`scales.py`).
3. Turn each group's backlog into a control signal, and that into a price (`controller.py`,
   `signals.py`). Under an objective, its total takes the backlog's place (`objective.py`).
4. Rank by priced score (`choice.py`), and add what was shown to the totals (`request.py`).
5. Update the controller's integral terms and its rate limiter (`rate_limiter.py`).

Steps 2 to 5 are one kernel, which works on the arrays of `state.py`. The other files hold the
ranker's other methods: `recording.py`, `fitting.py`, `updating.py`, `online_audit.py` with
`prices.py`, `merging.py` with `workers.py`, and `stored.py`. `dual_ranker.py` stands apart: it is a
published rule to compare with.
"""
