"""What the trackers share. Each is fed from the run folder, by an uploader process or by `runner sync`."""
