# ZED cameras, through their depth image.
/**:
  ros__parameters:
    min_range: 0.3
    max_range: 12.0
    voxel_size: 0.075
