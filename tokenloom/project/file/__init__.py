"""`tokenloom.yaml`: its entries, their checks, and the plan that they make."""
