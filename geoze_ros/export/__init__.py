"""A labelled cloud as files for other programs and for people."""
