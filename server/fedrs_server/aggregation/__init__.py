"""How the coordinator learns a sum of answers, plain or secure, and the rules that combine plain ones."""
