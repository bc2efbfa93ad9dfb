# RealSense D400 cameras: their depth is too noisy to map beyond a few metres.
/**:
  ros__parameters:
    min_range: 0.3
    max_range: 5.0
