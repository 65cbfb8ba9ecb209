package worker

// offerMappedFiles does nothing: macOS has no call for it.
func offerMappedFiles([]int) {}
