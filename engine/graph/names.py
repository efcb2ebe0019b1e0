"""The names of a wrapped graph's input and outputs."""

IMAGE, RESULT, STATUS = "rs_image", "rs_result", "rs_status"
