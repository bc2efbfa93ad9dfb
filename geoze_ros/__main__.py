import sys

from geoze_ros.cli import main

sys.exit(main())
