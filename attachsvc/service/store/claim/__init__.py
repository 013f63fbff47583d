"""Claims, and the stored facts that a claim's planner needs."""
