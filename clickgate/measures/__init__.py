"""How good scores are (AUC, log loss, calibration, RMSE), and how sure each figure is."""
