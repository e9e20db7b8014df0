# Avazu's mobile ad log. `id` is not declared: copies of the set often have its low digits rounded.
format: 1
name: avazu
model: deepfwfm

source:
  time_format: "%y%m%d%H"

columns:
  label: click
  time: hour
  categorical: [C1, banner_pos, site_id, site_domain, site_category, app_id, app_domain, app_category,
                device_id, device_ip, device_model, device_type, device_conn_type,
                C14, C15, C16, C17, C18, C19, C20, C21]

entities:
  site:
    key: site_id
    counts: {window: 7d, step: 1h}
  app:
    key: app_id
    counts: {window: 7d, step: 1h}

pruning:
  profile: latency  # accuracy, latency or memory

gate:
  margin: 0.005  # suits a sample; use 0.001 on the full set
