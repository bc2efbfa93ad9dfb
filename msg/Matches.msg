# The answer to the standing query.
std_msgs/Header header
string text
string message   # why there are no matches, if there are none
Match[] matches  # best first
