# The part of the stand-in driver that %park_gpu needs.

$(BUILD)/standin/libcuda.so.1: tests/standin/checkpoint.c
