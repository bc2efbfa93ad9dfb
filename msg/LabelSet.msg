# The vocabulary. A point's `label` is a position in these lists.
string[] names
std_msgs/ColorRGBA[] colors
