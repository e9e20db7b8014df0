"""The canary against the champion on live traffic: who is clicked more, and how sure that is."""
