# OAK-D cameras, whose colour and depth are not triggered together.
/**:
  ros__parameters:
    min_range: 0.5
    max_range: 7.0
    sync_tolerance: 0.08
