# The features of equal patches that span an image.
std_msgs/Header header  # the image's
string encoder          # a fingerprint: only features of one encoder can share a map
string error            # why there are none, if there are none

# A patch's feature is `mean` plus its scale times its levels.
uint16 rows
uint16 columns
float32[] mean
float32[] scales        # row by row
uint8[] levels          # int8 (rows, columns, len(mean)), compressed by Zstandard
