# KuaiRand-Pure (Gao et al., CIKM 2022). Store its side tables with
#   clickgate ingest users.csv.gz --entity user
#   clickgate ingest videos.csv.gz --entity video
# Play time, stay times and the other feedback flags are outcomes, so they are not fields.
format: 1
name: kuairand
model: deepfwfm

columns:
  label: is_click
  time: time_ms
  user: user_id
  item: video_id
  numeric: [duration_ms, hourmin]
  categorical: [user_id, video_id, tab]

entities:
  user:
    key: user_id
    counts: {window: 30d, step: 1h}
    numeric: [follow_user_num, fans_user_num, friend_user_num, register_days]
    categorical: [user_active_degree, is_live_streamer, is_video_author,
                  onehot_feat0, onehot_feat1, onehot_feat2, onehot_feat3, onehot_feat4, onehot_feat6,
                  onehot_feat7, onehot_feat8, onehot_feat9, onehot_feat10, onehot_feat11]
  video:
    key: video_id
    counts: {window: 30d, step: 1h}
    numeric: [server_width, server_height]
    categorical: [author_id, video_type, upload_type, music_type]
    multi: [tag]

pruning:
  profile: latency  # accuracy, latency or memory

gate:
  margin: 0.005  # suits a sample of about 200,000 rows; use 0.001 on more
