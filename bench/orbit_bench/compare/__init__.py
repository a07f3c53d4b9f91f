"""`orbit-bench`: Orbit and its peers on the same workloads, in turn. The drivers are in bench/peers."""
