"""How the coordinator learns a sum of answers, plainly or under masks, and the rules that combine plain ones."""
