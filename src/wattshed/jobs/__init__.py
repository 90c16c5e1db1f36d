"""One public function per command: read, compute, and return a result that can save itself."""
