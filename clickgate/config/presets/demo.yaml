# Simulated ad impressions, as `clickgate simulate` and `clickgate demo` write them.
format: 1
name: demo
model: deepfwfm

columns:
  label: click
  time: time
  id: impression_id
  user: user_id
  item: ad_id
  numeric: [price, scroll_depth]
  categorical: [user_id, ad_id, site, device, country, placement]
  multi: [interests]

entities:
  user:
    key: user_id
    counts: {window: 2d, step: 1h}
  ad:
    key: ad_id
    counts: {window: 2d, step: 1h}
    categorical: [advertiser, ad_category]

pruning:
  profile: latency  # accuracy, latency or memory

gate:
  margin: 0.005  # suits the demo's small holdout; the default is 0.001
