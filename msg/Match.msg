# One answer to a query: a connected set of voxels.
float32 score               # 0 to 1
geometry_msgs/Point center  # mean of the voxels
geometry_msgs/Vector3 size  # extent along the frame's axes, in metres
uint32 voxels
