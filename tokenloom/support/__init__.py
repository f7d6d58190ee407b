"""What every layer needs: errors, notices, array kernels, threads, clusters and scratch folders."""

# For `sys.setswitchinterval`, in the processes that are ours: commands and local cluster workers.
# Threads take turns between short calls into libraries, and the usual 5 ms leaves a core idle.
SWITCH_SECONDS = 2**-13
