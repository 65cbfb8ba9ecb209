package worker

import "os"

// offerMappedFiles marks the file pages that frozen processes have mapped as not recently used, which needs no
// privilege. They stay in RAM while there is room, so waking reads nothing, and the kernel takes them before the
// pages of a running model.
func offerMappedFiles(pids []int) {
	const filePages = "3" // see clear_refs in proc(5)
	for _, pid := range pids {
		_ = os.WriteFile(procFile(pid, "clear_refs"), []byte(filePages), 0) // without it the kernel only chooses less well
	}
}
