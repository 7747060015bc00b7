"""The map of every public function beside its fastest rival."""
