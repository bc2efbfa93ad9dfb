# A Velodyne LiDAR with cameras. Sixteen or 32 beams are too sparse to refine far away.
/**:
  ros__parameters:
    min_range: 1.0
    max_range: 45.0
    sync_tolerance: 0.1
