# What is at one point.
bool observed
string label           # the best of the names, or "unobserved"
string[] names         # best first
float32[] confidences  # the chance that each is right
