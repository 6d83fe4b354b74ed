"""The solvers, a file a method, and the calls that choose among them."""
