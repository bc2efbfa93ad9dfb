# All the points of an object that have one part's name, in an upright box.
string name
uint32 points
geometry_msgs/Pose box_pose
geometry_msgs/Vector3 box_size
