# Better labels for several times the encoder's work. Adds to indoor or outdoor.
/**:
  ros__parameters:
    tiles: true
    guide: vit_small_patch14_dinov2.lvd142m
