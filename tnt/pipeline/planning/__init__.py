"""Making the training plan. No other code asks how large the table is, or how much time is left.

`facts` has what the plan may know, `omissions` decides which parts are left out, and `rules` sizes the others.
`wording` says all that in words, `costs` estimates seconds for a time budget, and `observing` gathers a run's facts.
"""
