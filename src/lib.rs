//! Low-level Vulkan compute for machine-learning frameworks.
