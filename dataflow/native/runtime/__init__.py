"""What runs kernels: tables of calls, their walk, threads, and the way in from Python."""
