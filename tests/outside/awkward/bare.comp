#version 460
// A kernel that takes nothing.

void main() {}
