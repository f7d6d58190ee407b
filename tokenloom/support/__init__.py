"""What every layer needs: errors, settings files, atomic writes, threads and progress."""
