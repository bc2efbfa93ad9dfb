# Every image is encoded, coarsely, for an RGB-D camera on a small computer. Downloads a second model.
/**:
  ros__parameters:
    model: ViT-B-32-quickgelu
    image_size: 224
    keyframe_novelty: 0.0
    voxel_size: 0.075
    cell_size: 3
    global_iterations: 8
    sinkhorn_iterations: 0
