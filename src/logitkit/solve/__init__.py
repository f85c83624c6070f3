"""One damped Newton loop, the rules that choose its steps, and the objectives that it lowers."""
