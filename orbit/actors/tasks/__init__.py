"""A task's way: `admission` accepts it, its `queue` owns it, and `permits` says when it starts."""
