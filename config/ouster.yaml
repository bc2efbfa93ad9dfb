# An Ouster LiDAR with cameras. Its stamp is the start of a sweep of 0.1 s.
/**:
  ros__parameters:
    min_range: 1.0
    max_range: 60.0
    sync_tolerance: 0.1
