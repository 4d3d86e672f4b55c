"""`fedrs partition` and `fedrs feature-shift`: making station folders, and looking at them."""
