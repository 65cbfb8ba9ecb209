package local

import "golang.org/x/sys/unix"

// lowerThread puts the calling thread in the background, for the processor, the disk and the network.
func lowerThread() {
	const thisThread, background = 3, 0x1000 // PRIO_DARWIN_THREAD and PRIO_DARWIN_BG
	_ = unix.Setpriority(thisThread, 0, background)
}
