# GeoZe as published, as far as a sparse voxel map allows: see docs/method.md.
/**:
  ros__parameters:
    cell_size: 3
    superpoint_iterations: 8
    sinkhorn_iterations: 5
    local_aggregation: true
    global_iterations: 1
    blend: 0.5
    colour_weight: 0.0
    normal_weight: 0.0
    plane_weight: 0.0
    concavity_weight: 0.0
    fpfh_weight: 0.174  # 1 / sqrt(33)
    feature_weight: 0.044  # 1 / sqrt(512)
    anchor_iterations: 40
    gravity_weight: 0.0
    prototype_weight: 0.0
