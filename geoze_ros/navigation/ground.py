"""What counts as level ground."""


def step_height(voxel_size: float) -> float:
    """Anything higher over the ground is an obstacle. Coarse voxels cannot tell as small a step as fine ones."""
    return max(0.1, 0.75 * voxel_size)
