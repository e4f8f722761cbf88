"""What a run reads besides its config: data, imported code and libraries. It is reused only while they are the same."""
