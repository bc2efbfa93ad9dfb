"""What a planner needs of the map: grids of chosen words, and places to stand."""
